"""After the rollback."""


def test_settings_files_objects_and_rows_are_as_before(servers):
    for server in servers:
        assert server.state() == server.remembered_state()
        assert server.is_run_by_its_unit()


def test_no_file_of_ours_is_left(servers):
    for server in servers:
        assert server.files_named_after_us() == []


def test_a_second_rollback_changes_nothing(servers, controller):
    assert controller.run("rollback.yml").count("changed") == {server.name: 0 for server in servers}
