# skrl's TD3 on any task. Override a setting as in agent.agent.batch_size=1024.
seed: 42
# auto: the task's own; without those, a radian for a joint's position target and 1 for the rest.
action_bounds: auto
models:  # layers: auto is two, of 256 or 512 units by the size of the spaces.
  separate: True
  policy: &policy
    class: DeterministicMixin
    network: [{name: net, input: OBSERVATIONS, layers: auto, activations: relu}]
    output: tanh(ACTIONS)
  target_policy: {<<: *policy}
  # STATES is the task's critic group. Without one, the critics get OBSERVATIONS.
  critic_1: &critic
    class: DeterministicMixin
    network:
      - {name: net, input: "concatenate([STATES, ACTIONS])", layers: auto, activations: relu}
    output: ONE
  critic_2: {<<: *critic}
  target_critic_1: {<<: *critic}
  target_critic_2: {<<: *critic}
memory:
  class: RandomMemory
  memory_size: 512  # Steps of each env.
  replacement: True  # Or each batch shuffles the whole buffer.
agent:
  class: TD3
  batch_size: auto  # The number of envs, and at least 256.
  gradient_steps: 4  # After each step.
  learning_starts: 10  # In steps.
  learning_rate: 3.0e-4
  discount_factor: 0.97
  polyak: 0.05
  rewards_shaper_scale: 10.0  # Isaac Lab multiplies rewards by the time step, so they are small.
  exploration_noise: GaussianNoise
  exploration_noise_kwargs: {mean: 0.0, std: 0.2}
  smooth_regularization_noise: GaussianNoise
  smooth_regularization_noise_kwargs: {mean: 0.0, std: 0.1}
  observation_preprocessor: RunningStandardScaler
  state_preprocessor: RunningStandardScaler
  experiment:
    directory: ""  # The task's id.
    experiment_name: ""
    write_interval: 24
    checkpoint_interval: auto
trainer:
  class: SequentialTrainer
  timesteps: 24000
  environment_info: log
