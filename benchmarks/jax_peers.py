"""The same models in JAX, each one compiled function."""

import jax
import jax.numpy as jnp


def joined_gates(weights):
    """For each direction of a BiLSTM, the four gates' weights stacked, as JAX runs them fastest.
    It works on gradients too."""
    return [
        jnp.concatenate([weights[f"bilstm_{way}_{gate}_{part}"] for gate in ("gates", "forget")])
        for way in ("forward", "backward")
        for part in ("x_weight", "x_bias", "h_weight")
    ]


def _lstm_total(rows, x_weight, bias, h_weight):
    def step(state, projected):
        memory, hidden = state
        input_gate, output_gate, update, forget = jnp.split(projected + h_weight @ hidden, 4)
        memory = jax.nn.sigmoid(input_gate) * jnp.tanh(update) + jax.nn.sigmoid(forget) * memory
        hidden = jax.nn.sigmoid(output_gate) * jnp.tanh(memory)
        return (memory, hidden), hidden

    zero = jnp.zeros(h_weight.shape[1])
    return jax.lax.scan(step, (zero, zero), rows @ x_weight.T + bias)[1].sum()


def bi_lstm(weights, rows):
    return _lstm_total(rows, *weights[:3]) + _lstm_total(rows[::-1], *weights[3:])


def classifier(weights, x, y):
    w1, b1, w2, b2 = weights
    return -jnp.sum(jax.nn.log_softmax(jax.nn.relu(x @ w1.T + b1) @ w2.T + b2) * y)


def compiled(loss, *, training):
    """`(weights, inputs...)` to the loss and then, if training, the weights' gradients."""
    function = jax.jit(jax.value_and_grad(loss) if training else loss)
    return lambda *args: jax.tree.leaves(jax.block_until_ready(function(*args)))
