def test_health_passes_after_the_rollout(servers, controller):
    outcome = controller.run("health.yml", pg_local_cache_health_verify=True)

    assert outcome.says(f"Healthy hosts: {len(servers)} of {len(servers)}.")
