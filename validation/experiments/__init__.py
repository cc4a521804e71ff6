"""Records that explain, and carry no verdict. They use the core directly, so other subjects get none."""

from dataclasses import replace

from validation.experiments.base import Experiment
from validation.records import Mode

__all__ = ["Experiment", "list_experiments"]


def list_experiments(mode: Mode, seed: int) -> list[Experiment]:
    """List the experiments of a run, without running any."""
    from validation.experiments import digits, growth, interpolation, nonlinear, priors, stock_smc

    modules = (digits, interpolation, growth, priors, nonlinear, stock_smc)
    return [replace(experiment, seed=seed) for module in modules for experiment in module.generate_experiments(mode)]
