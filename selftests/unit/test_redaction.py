"""Keeping credentials out of text."""

from gpuproof.core.redaction import keep_secret, redact


def test_a_secret_that_contains_another_is_redacted_whole():
    secrets = [keep_secret("beginning" + "-and-more" * length) for length in range(8)]

    assert redact(" ".join(secrets)) == " ".join(["[redacted]"] * 8)
