import pytest

pytestmark = [pytest.mark.semester, pytest.mark.whole_fleet]


def test_models_answer_rightly_at_each_batch_size(profiler):
    """Each model gives right answers on each kind of device, and its speed and memory are recorded for planning."""
    profiler.assert_answers_right_at_each_batch_size()


@pytest.mark.across_nodes
def test_the_plan_holds(launch_plan):
    """All of a plan's replicas run together where it puts them, and deliver the goodput that it predicts."""
    trial = launch_plan()

    trial.assert_placed()
    trial.assert_goodput_as_predicted()
