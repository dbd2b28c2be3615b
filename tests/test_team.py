"""Training on several processes, and the paper's scale."""

import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import team as worker
import torch
from safetensors.torch import load_file

from experiments import large, store, traces
from wmlib.placement.team import ALONE, Team


def launch(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free.getsockname()[1]),
            "OMP_NUM_THREADS": "1",
        }
    settings = [
        shared | {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "RANK": n, "LOCAL_RANK": n} for n in "01"
    ]
    running = [
        subprocess.Popen([sys.executable, worker.__file__, folder], env=os.environ | s) for s in settings
    ]
    assert [process.wait(300) for process in running] == [0, 0]


def test_every_episode_falls_to_one_process():
    teams = [Team(SimpleNamespace(num_processes=3, process_index=rank)) for rank in range(3)]
    assert [team.portion(8) for team in teams] == [3, 3, 2]


def test_two_processes_give_the_gradient_of_one_and_resume_after_a_kill(tmp_path):
    launch(tmp_path)
    assert (tmp_path / "killed").exists() and not (tmp_path / "killed-0").exists()
    launch(tmp_path)
    for rank in (0, 1):
        torch.testing.assert_close(load_file(tmp_path / f"gradient-{rank}"), worker.gradient(ALONE))
        torch.testing.assert_close(
            load_file(tmp_path / f"killed-{rank}"), load_file(tmp_path / "whole-0"), rtol=0, atol=0
        )


def test_the_papers_scale_runs_when_reduced(tiny_folder, tmp_path, monkeypatch):
    for module in (store, traces):
        monkeypatch.setattr(module, "CACHE", tmp_path)
    monkeypatch.setattr(traces, "LENGTH", 128)
    monkeypatch.setattr(large, "ATTACKS", {})
    monkeypatch.setattr(store, "judge_first", lambda n, texts: {})
    sizes = "--iterations 2 --episodes 4 --length 16 --texts 4 --layer 1 --traces 4 --corpus news"
    large.main(["--scale", "paper", "--model", str(tiny_folder), "--data", str(tmp_path), *sizes.split()])
    assert len(pd.read_csv(tmp_path / "training-large-paper-scale.csv.gz")) == 2
    rows = pd.read_csv(tmp_path / "large-paper-scale.csv.gz").query("marked")
    assert rows.groupby("scheme").kl.agg(["size", "mean"]).gt(0).all(axis=None) and len(rows) == 5 * 4
