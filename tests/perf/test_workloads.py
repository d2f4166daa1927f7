def test_matmul_is_right_and_fast(survey):
    """Matrix products are correct, and as fast as the baseline, on each device."""
    survey("matmul").assert_meets_baselines()


def test_wide_and_deep_learns_and_is_fast(survey):
    """A wide-and-deep model learns, as fast as the baseline, on each device."""
    survey("wide-deep").assert_meets_baselines()
