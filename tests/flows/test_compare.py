import re

import pytest
from scipy.stats import ttest_ind

from adloom.flows.compare.report import Study, write_report
from adloom.flows.compare.trials import Variant, variants_of


def test_variants_are_every_combination_and_values_may_be_lists():
    found = variants_of(["model.hidden=[8,4],[2]", "train.l2=1,1e3"])
    assert list(found)[1] == "model.hidden=[8, 4] train.l2=1e3" and len(found) == 4


def test_compare_tests_each_variant_against_the_first_on_the_same_rows_and_registers_nothing(folder, clicks):
    folder.model(clicks())
    weak, strong = folder.json("compare", "m", "--vary", "numeric=[noise],[x]", "--seeds", 3)["variants"]
    scores = [[trial["auc"] for trial in variant["trials"]] for variant in (weak, strong)]
    assert len({trial["logloss"] for trial in strong["trials"]}) == 3  # seeds can rank one input alike
    assert strong["mean"] > weak["mean"] + 0.1
    assert strong["p_value"] == pytest.approx(ttest_ind(*scores, equal_var=False).pvalue)
    assert len({(trial["rows"], trial["positives"]) for trial in weak["trials"] + strong["trials"]}) == 1
    assert folder.registry.versions("m") == []
    links = re.findall(r'(?:src|href)="(\w+):', (folder.root / "compare-m.html").read_text())
    assert links == ["data"]


def test_names_stay_text_in_the_report(tmp_path):
    variant = Variant(r"<script>x</script> $\frac$", [{"auc": 0.7}], [[0.5]])
    write_report(tmp_path / "r.html", "<b>", "holdout", [Study("<i>", [variant])])
    page = (tmp_path / "r.html").read_text()
    assert "&lt;script&gt;" in page and not re.search("<(script|b|i)>", page)
