# Copy to .github/workflows/ in a repository that holds your site.yaml, with a context and no kubeconfig, and its
# baselines. Set the secret KUBECONFIG to a kubeconfig's text, and the variable GPUPROOF_SOURCE to git+URL@COMMIT.
# It keeps no history between runs. docs/runbook.md says how to add one.
name: gpuproof
on:
  schedule:
    - cron: "0 2 * * *"
  workflow_dispatch:
permissions:
  contents: read
concurrency: gpuproof
jobs:
  nightly:
    runs-on: ubuntu-latest  # or a runner of your own, if only that can reach the cluster
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        env:
          SOURCE: ${{ vars.GPUPROOF_SOURCE }}
          CREDENTIAL: ${{ secrets.KUBECONFIG }}
        run: |
          pip install "$SOURCE"
          (umask 077 && printenv CREDENTIAL >"$RUNNER_TEMP/kubeconfig")
          echo "KUBECONFIG=$RUNNER_TEMP/kubeconfig" >>"$GITHUB_ENV"
      - name: Check the cluster
        run: gpuproof run --site site.yaml --preset nightly --out report
      - name: Remove what a cancelled run left
        if: cancelled()
        run: gpuproof cleanup --site site.yaml --run "$(jq -r .run_id report/results.json)"
      - name: Summarise
        if: always()
        run: cat report/summary.md >>"$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gpuproof-report
          path: report
