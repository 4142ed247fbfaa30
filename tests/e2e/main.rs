//! The real executable against real Terraform, real NATS and the simulator.

mod support;
