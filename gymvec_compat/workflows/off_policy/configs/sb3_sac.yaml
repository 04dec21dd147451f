# Stable-Baselines3's SAC on any task. Override a setting as in agent.batch_size=1024.
algorithm: SAC
seed: 42
# auto: the task's own; without those, a radian for a joint's position target and 1 for the rest.
action_bounds: auto
policy: MlpPolicy
policy_kwargs: {net_arch: auto}  # Two layers, of 256 or 512 units by the size of the spaces.
n_timesteps: 100000000  # Transitions, as is the size of the buffer.
buffer_size: 2000000
warm_up_steps: 10  # Of each env, with random actions. learning_starts gives them in transitions.
batch_size: auto  # The number of envs, and at least 256.
gradient_steps: 4  # After each step.
train_freq: 1
n_steps: 3  # Of a return.
learning_rate: 1.0e-3
gamma: 0.97
tau: 0.05
ent_coef: auto_0.003
normalize_input: True
normalize_value: True  # Isaac Lab multiplies rewards by the time step, so they are small.
clip_obs: 10.0
