"""Small helpers, and the package's names."""

import os
import re

import numpy as np
import pytest
import torch
from support import ROOT

import femtopixar_psana as fp
from femtopixar_psana.core.sampling import subsample
from femtopixar_psana.core.temporary import temporary_attribute, temporary_environment
from femtopixar_psana.core.tensors import full_float32


@pytest.mark.parametrize("kind", [list, np.array, torch.tensor])
@pytest.mark.parametrize("count", [0, 1500, 1501, 2999, 9000])
def test_a_subsample_has_as_many_rows_as_are_allowed_from_all_along(kind, count):
    chosen = np.array([int(row) for row in subsample(kind(list(range(count))), 1500)])
    assert len(set(chosen)) == len(chosen) == min(count, 1500)
    assert np.diff([0, *chosen, count]).max() <= -(-count // 1500)


def test_tf32_is_off_for_a_block_only():
    cudnn = torch.backends.cudnn

    def rounds():
        return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32

    with pytest.raises(ZeroDivisionError), full_float32(torch.device("cuda")):
        assert not rounds()
        raise ZeroDivisionError
    assert rounds() and cudnn.allow_tf32


def test_temporary_changes_put_back_only_their_own(monkeypatch):
    monkeypatch.setenv("KEPT", "before")
    monkeypatch.setenv("NOTE", "before")
    with temporary_environment({"KEPT": "during", "ADDED": "during"}), temporary_attribute(fp, "added", 1):
        assert (os.environ["KEPT"], os.environ["ADDED"], fp.added) == ("during", "during", 1)
        os.environ["NOTE"] = "after"
    assert [os.environ.get(name) for name in ("KEPT", "ADDED", "NOTE")] == ["before", None, "after"]
    assert not hasattr(fp, "added")


def test_dir_lists_every_name_of_the_manual():
    table = (ROOT / "docs/python.md").read_text().split("| name |")[1].split("\n\n")[0]
    names = {name for line in table.splitlines() for name in re.findall(r"`(\w+)", line.split("|")[1])}
    assert len(names) > 15 and names <= set(dir(fp))
    assert all(getattr(fp, name).__name__ == name for name in fp.__all__)


def test_the_manuals_source_tree_names_every_folder():
    table, package = (
        (ROOT / "docs/python.md").read_text().split("## The source tree")[1],
        ROOT / "femtopixar_psana",
    )
    named = {name for line in table.split("\n|")[1:] for name in re.findall(r"`(\S+?)`", line.split("|")[0])}
    assert all((package / name).exists() for name in named)
    assert {name.split("/")[0] for name in named} >= {
        path.parent.name for path in package.glob("*/__init__.py")
    }
