"""The warning log, mail and reports, given hostile names and damaged files."""

import csv
import io
from dataclasses import astuple
from pathlib import Path

import pytest

from gpuproof.audit.data import Finding
from gpuproof.audit.mail import Mailer, NotSent
from gpuproof.audit.review import Review, Section
from gpuproof.audit.totals import gpu_hours
from gpuproof.audit.usage import PodUse
from gpuproof.audit.warnings import WarningLog
from gpuproof.core.outcome import InputError
from gpuproof.report.audit import as_csv, as_html, as_tables
from gpuproof.site import load_site
from gpuproof.site.audit import Mail
from selftests.mailbox import mail_server

HOSTILE = "=1+1<script>\r\nBcc: stranger@elsewhere.example"
LADDER = {"user": "a", "cluster": "c", "step": "first warning", "idle_for": "1h", "stops_in": "", "undo": ""}


def test_names_stay_text_in_html_and_csv():
    section = Section(
        "idle-gpu", "Idle", False, [Finding(HOSTILE, HOSTILE, HOSTILE, 1, "hours")], 0, {HOSTILE: HOSTILE}
    )
    review = Review(HOSTILE, False, 0, 1, sections=[section], actions=[HOSTILE])

    assert "<script>" not in as_html(review)
    assert [row["subject"] for row in csv.DictReader(io.StringIO(as_csv(review), newline=""))] == [f"'{HOSTILE}"] * 2


def test_names_stay_text_in_mail(tmp_path):
    with mail_server(tmp_path / "smtp") as (inbox, keys):
        mailer = Mailer(Mail(**keys))
        mailer.send("ladder.txt", ["a@campus.example"], job=HOSTILE, **LADDER)
        for user in (HOSTILE, "a@elsewhere.example", "a, b"):
            with pytest.raises(NotSent, match="no address"):
                mailer.address_of(user)

    (mail,) = inbox
    assert (mail.to, mail.headers["Bcc"]) == (["a@campus.example"], None)
    assert "<script> Bcc: stranger" in mail.headers["Subject"]


def test_a_site_replaces_a_template(tmp_path):
    (tmp_path / "ladder.txt").write_bytes("\r\nOwn subject for {{ job }}\r\n\r\nOwn body\r\n".encode("utf-8-sig"))
    with mail_server(tmp_path / "smtp") as (inbox, keys):
        Mailer(Mail(**keys, templates=tmp_path)).send("ladder.txt", ["a@campus.example"], job="j", **LADDER)
        (tmp_path / "user.txt").write_text("{% for %}")
        with pytest.raises(InputError, match=r"user\.txt is unusable"):
            Mailer(Mail(**keys, templates=tmp_path))

    assert (inbox[0].headers["Subject"], inbox[0].body.strip()) == ("Own subject for j", "Own body")


def test_nothing_is_sent_to_a_server_that_is_not_trusted(tmp_path):
    with mail_server(tmp_path / "smtp") as (inbox, keys), pytest.raises(NotSent, match="CERTIFICATE_VERIFY_FAILED"):
        Mailer(Mail(**keys | {"ca_file": None})).send("ladder.txt", ["a@campus.example"], job="j", **LADDER)

    assert inbox == []


def test_a_crash_in_mid_entry_loses_no_other(tmp_path):
    log = WarningLog(tmp_path / "log", "campus")
    log.record(1, "a", "report")
    whole = (tmp_path / "log").read_text()
    for cut in range(1, len(whole) - 1):
        (tmp_path / "log").write_text(whole + whole[:cut])
        log.record(2, "b", "report")

        assert [entry.user for entry in log.entries()] == ["a", "b"]


def test_a_log_that_an_editor_saved_reads_the_same(tmp_path):
    log = WarningLog(tmp_path / "log", "campus")
    log.record(1, "a", "report")
    WarningLog(tmp_path / "log", "another cluster").record(1, "b", "report")
    (tmp_path / "log").write_bytes((tmp_path / "log").read_text().replace("\n", "\r\n\r\n").encode("utf-8-sig"))

    assert [entry.user for entry in log.entries()] == ["a"]


@pytest.mark.parametrize(("line", "words"), [("a note", "log:1: .*JSON"), ('{"version":2}', "log:1: version")])
def test_a_damaged_or_newer_log_is_refused_by_line(line, words, tmp_path):
    (tmp_path / "log").write_text(line + "\n")

    with pytest.raises(InputError, match=words):
        WarningLog(tmp_path / "log", "campus").entries()


@pytest.mark.parametrize(
    ("keys", "words"),
    [("idle_gpu: {threshold: 3}", "audit.idle_gpu.threshold"), ("ladder: {stop_after: 1m}", "later than the last")],
)
def test_bad_audit_keys_are_refused(keys, words):
    with pytest.raises(InputError, match=words):
        load_site(Path("site.yaml"), [], text=f"context: c\naudit:\n  {keys}\n")


@pytest.mark.parametrize("text", ["", "audit: {user_label: a}"])
def test_the_log_is_beside_the_site_file(text, tmp_path):
    assert load_site(tmp_path / "site.yaml", [], text=f"context: c\n{text}").audit.log == tmp_path / "warnings.jsonl"


def test_only_what_was_measured_counts_as_used_or_wasted():
    def pod(namespace, activity, coverage=1, **fields):
        return PodUse(
            namespace, "a", 70, used={"activity": activity}, coverage={"gpu": coverage}, **{"devices": 1} | fields
        )

    totals = gpu_hours(
        [
            pod("whole", 0.2, devices=2),
            pod("thin-data", 0, coverage=0.1),
            pod("may-read-low", 0.25, profile="2g.10gb", may_read_low_by=2),
            pod("shared", 0, is_shared=True),
            pod("no-gpu", 0, devices=0),
            PodUse("no-data", "a", 70, devices=1),
        ]
    )

    assert {each.namespace: astuple(each)[1:] for each in totals} == {
        "whole": pytest.approx((140, 28, 112, 0)),
        "may-read-low": pytest.approx((20, 5, 10, 5)),
        "thin-data": pytest.approx((70, 0, 7, 63)),
        "no-data": (70, 0, 0, 70),
    }
    assert as_tables(Review("campus", False, 0, 1, totals=totals)).splitlines()[2].startswith("300 GPU-hours were held")
