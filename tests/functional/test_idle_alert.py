def test_idle_gpu_raises_the_alert(idle_alert):
    """The idle alert fires for a pod that holds a GPU and does nothing, and not for a busy one."""
    idle_alert.assert_loaded()
    idle, busy = idle_alert.start_pods()

    idle_alert.assert_fires_for(idle)
    idle_alert.assert_silent_for(busy)
