# Three courses in two slots. To run them on the sandbox, which runs the lab on this machine without isolating it:
#   gpuproof run --sandbox --set courses=examples/courses/site.yaml tests/scale/test_courses.py
version: 1
context: campus
tolerations: [{key: nvidia.com/gpu.product, operator: Exists, effect: NoSchedule}]

courses:
  - name: vision
    students: 10
    slot: monday-10
    namespace: courses
    image: pytorch
    claim: {profile: 1g.5gb}
    env: {DATA: /data}
    volumes: [{claim: datasets, path: /data}]
    notebook: labs/lab1.ipynb
    ready_p90: 3m

  - name: statistics
    students: 6
    slot: monday-10
    image: minimal-gpu
    claim: none
    cpu: 500m
    memory: 2Gi

  - name: language-models
    students: 2
    slot: thursday-14
    namespace: courses
    image: pytorch
    claim: {profile: whole, product: NVIDIA-H100-80GB-HBM3}
    cpu: 4
    memory: 32Gi
    env: {DATA: /data}
    volumes: [{claim: datasets, path: /data}]
    notebook: labs/lab1.ipynb
