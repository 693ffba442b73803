"""A run that is interrupted while it starts, or whose source has moved, resumes."""

import shutil

import pytest

import tfgail
from tests import helpers, reach_task
from tests.helpers import run_job
from tests.training.test_run import exported_weights
from tfgail.agents.cloning.generator import Cloning
from tfgail.api import prepare_run
from tfgail.assembly import clone, start
from tfgail.storage.names import policy_variables, values_of

QUIET = {"evaluations": 0, "final_episodes": 0, "animation": False}


def started(root, preset, *bindings, **flags):
    """Returns the policy's weights as the start leaves them, before any update."""

    def stop(*_):
        raise StopIteration

    flags |= {"env": reach_task.load, "root_dir": str(root), **QUIET}
    run = prepare_run([preset], bindings, flags)
    run._loop = stop
    with pytest.raises(StopIteration):
        run.execute()
    return list(values_of(policy_variables(run.components.agent)).values())


def test_an_interrupted_clone_is_saved_and_goes_on_from_there(tmp_path, monkeypatch):
    small = ["total_steps = 150", "width = 8", "blocks = 1", "chunk_size = 1"]
    job = "gail_flow", *(f"tfgail.FlowAgent.{x}" for x in [*small, "integration_steps = 1"])
    demos, counts, loop = reach_task.walks(4, terminated=True), [], clone.run_loop

    def watched(update, batches, hooks, state, *others, **options):
        def hook(_):
            counts.append(state.steps)
            if counts == [50]:
                raise KeyboardInterrupt

        loop(update, batches, [hook, *hooks], state, *others, **options)

    monkeypatch.setattr(clone, "run_loop", watched)
    monkeypatch.setattr("tfgail.training.run.dry_run", lambda *_: None)
    with pytest.raises(KeyboardInterrupt):
        started(tmp_path, *job, demos=demos)
    assert not tfgail.load_run(tmp_path).summary["finished"] and exported_weights(tmp_path)
    started(tmp_path, *job, demos=demos)
    assert counts == [50, 100, 150]


def test_an_interrupted_bc_start_ends_as_a_whole_one_does(tmp_path, monkeypatch):
    job = "gail_ppo", "tfgail.PPOAgent.bc_steps = 600"
    demos, stage = reach_task.walks(4, terminated=True), Cloning._pretrain_stage
    whole = started(tmp_path / "whole", *job, demos=demos)

    def interrupted(self, steps, then):
        stage(self, 500, then)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Cloning, "_pretrain_stage", interrupted)
        started(tmp_path / "run", *job, demos=demos)
    assert (tmp_path / "run/policy").exists() and any(tmp_path.glob("run/checkpoints/step-*"))
    assert helpers.same(started(tmp_path / "run", *job, demos=demos), whole)


def test_a_warm_start_promises_no_save_and_resumes_without_its_source(tmp_path, monkeypatch):
    source, run, said = tmp_path / "source", tmp_path / "run", []
    flags = {"demos": reach_task.walks(4, terminated=True), **QUIET}
    run_job("bc", source, steps=50, **flags)
    flags["init_from"] = str(source)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(start, "relabel", interrupt)
        patch.setattr(
            "tfgail.training.run.acknowledged", lambda x: said.append(x) or patch.context()
        )
        run_job("bc", run, steps=50, **flags)
    assert "Nothing has been learned" in said[-1] and not any(run.glob("checkpoints/step-*"))

    with pytest.raises(ZeroDivisionError):  # It leaves a checkpoint, and no export.
        run_job("bc", run, hooks=[lambda _: 1 / 0], steps=100, checkpoint_seconds=0, **flags)
    shutil.rmtree(source)
    assert run_job("bc", run, steps=100, **flags)["train_steps"] == 100
