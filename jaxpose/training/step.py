"""The training step. The state is replicated, the batch is split, and gradients are averaged."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.sharding import NamedSharding

from jaxpose.methods.base import Batch, Extras, Method, Metrics
from jaxpose.models.variables import QUICK_KEYS, Variables, of_model, statistics_of
from jaxpose.training.devices import compile_tuned
from jaxpose.training.optimizer import Optimizer


class State(NamedTuple):
    step: Any  # how many steps are done
    variables: Variables
    optimizer: optax.OptState


@dataclass(frozen=True, kw_only=True)
class Trainer:
    method: Method
    optimizer: Optimizer
    steps: int
    first_step: int = 0  # of a run that earlier phases have begun
    seed: int = 0
    accumulate: int = 1  # passes that one batch is cut into

    @property
    def _transform(self) -> optax.GradientTransformation:
        return self.optimizer.build(self.method.model, self.steps, self.method.adversary_optimizer)

    def start(self, variables: Variables) -> State:
        _, key = jax.random.split(jax.random.key(self.seed, impl=QUICK_KEYS))
        variables = variables | self.method.own_variables(variables, key)
        trainable = self.optimizer.trainable(self.method, variables)
        return State(jnp.int32(self.first_step), variables, self._transform.init(trainable))

    def place(self, variables: Variables, replicated: NamedSharding) -> State:
        """The state at the first step, on the sharding's devices."""
        return jax.jit(self.start, out_shardings=replicated)(jax.device_get(variables))

    def compile(self, replicated: NamedSharding) -> Any:
        """`step` for the sharding's devices. It reuses the memory of the state that it is given."""
        return compile_tuned(
            self.step, self.method.model, donate_argnums=0, out_shardings=replicated
        )

    def step(self, state: State, batch: Batch) -> tuple[State, Metrics]:
        key = jax.random.fold_in(jax.random.key(self.seed), state.step)
        done = state.step - self.first_step
        gradients, (statistics, metrics) = self._mean_gradients(
            state.variables, batch, key, done / self.steps
        )
        trainable = {name: state.variables[name] for name in gradients}
        updates, optimizer = self._transform.update(gradients, state.optimizer, trainable)
        trained: Any = optax.apply_updates(trainable, updates)
        variables = state.variables | statistics | trained
        metrics |= {
            "gradient_norm": optax.tree.norm(of_model(gradients)),
            "learning_rate": self.optimizer.rate(done, self.steps),
        }
        return State(state.step + 1, variables, optimizer), metrics

    def _gradients(
        self, variables: Variables, batch: Batch, key: jax.Array, progress: jax.Array
    ) -> tuple[Variables, Extras]:
        differentiate = jax.grad(
            lambda trainable: self.method(variables | trainable, batch, key, progress), has_aux=True
        )
        return differentiate(self.optimizer.trainable(self.method, variables))

    def _mean_gradients(
        self, variables: Variables, batch: Batch, key: jax.Array, progress: jax.Array
    ) -> tuple[Variables, Extras]:
        passes = self.accumulate
        if passes == 1:
            return self._gradients(variables, batch, key, progress)

        def add_pass(
            carried: tuple[Variables, Variables], part: tuple[Batch, jax.Array]
        ) -> tuple[tuple[Variables, Variables], Metrics]:
            total, statistics = carried
            gradients, extras = self._gradients(variables | statistics, *part, progress)
            return (
                optax.tree.add_scale(total, 1 / passes, gradients),
                extras.statistics,
            ), extras.metrics

        # Each pass takes every n-th person, so that nobody moves to another device.
        parts = jax.tree.map(lambda x: x.reshape(-1, passes, *x.shape[1:]).swapaxes(0, 1), batch)
        zeros = optax.tree.zeros_like(self.optimizer.trainable(self.method, variables))
        statistics = statistics_of(variables)
        (gradients, statistics), metrics = jax.lax.scan(
            add_pass, (zeros, statistics), (parts, jax.random.split(key, passes))
        )
        return gradients, Extras(statistics, jax.tree.map(jnp.mean, metrics))
