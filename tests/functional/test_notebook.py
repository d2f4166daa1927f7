import pytest

pytestmark = [pytest.mark.smoke, pytest.mark.needs_jupyter]


def test_notebook_runs_code_on_its_gpu(notebooks):
    """One notebook starts and runs code on its GPU. Its URL, if one is published, demands a login."""
    notebook = notebooks.launch(1)

    notebook.assert_all_ready()
    notebook.assert_urls_guarded()
    notebook.assert_distinct_devices()
    notebook.assert_computed()


def test_stopped_notebook_keeps_its_files(notebooks):
    """A notebook that is stopped and started again still has its files."""
    notebook = notebooks.launch(1)

    notebook.assert_all_ready()
    notebook.assert_files_survive_restart()
