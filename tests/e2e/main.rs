//! The real executable against real Terraform, real NATS and the simulator.

mod cli;
mod deploy;
mod sdk;
mod spec;
mod spec_simulator;
mod support;
