# Stable-Baselines3's TD3 on any task. Override a setting as in agent.batch_size=1024.
algorithm: TD3
seed: 42
# auto: the task's own; without those, a radian for a joint's position target and 1 for the rest.
action_bounds: auto
policy: MlpPolicy
policy_kwargs: {net_arch: auto}  # Two layers, of 256 or 512 units by the size of the spaces.
n_timesteps: 100000000  # Transitions, as is the size of the buffer.
buffer_size: 2000000
# Of each env, with random actions. learning_starts gives them in transitions. After only 10, the
# actor was driven to a bound, where it gets no gradient.
warm_up_steps: 50
batch_size: auto  # The number of envs, and at least 256.
gradient_steps: 4  # After each step.
train_freq: 1
n_steps: 3  # Of a return.
learning_rate: 3.0e-4
gamma: 0.98  # With 0.97, Cartpole's return stalled near 4.4.
tau: 0.05
noise_std: 0.2  # Of exploration, where the bounds are -1 and 1.
target_policy_noise: 0.1
normalize_input: True
normalize_value: True  # Isaac Lab multiplies rewards by the time step, so they are small.
clip_obs: 10.0
