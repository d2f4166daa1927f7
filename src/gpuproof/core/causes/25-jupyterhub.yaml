JupyterHub:
  hub-down:
    means: The hub's proxy answers, but the hub behind it does not.
    next: read the hub pod's log; it exits after hub.consecutiveFailureLimit failed spawns in a row
  spawn-failed:
    means: The hub ended a spawn before its server was ready.
    next: read the hub's log, and compare start_timeout and http_timeout in notebooks.hub with the hub's own
  hub-server-limit:
    means: The hub allows fewer servers than the class has students.
    next: raise hub.activeServerLimit in the Helm values
    stated: true
  spawn-refused:
    means: The hub made no pod for our first user, because of the profile that we asked for or of a hook of its own.
    next: correct notebooks.hub.profile and options, or read the hub's log; each run that ends so is one failed spawn, and five in a row stop a hub
    fails: false
  spawn-withheld:
    means: gpuproof did not request a notebook, or cancelled it, to keep the hub from counting more failures.
    next: mend the cause of the spawns that did not start, or run when the hub is quieter
    fails: false
