//! The example programs on the mock, with its checks on: a finding fails the run.

mod autograd;
mod command;
mod dlpack;
mod gpt2;
mod hub;
mod input;
mod published;
mod reference_gpt2;
mod resnet18;
mod train;
