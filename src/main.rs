mod api;
mod clock;
mod config;
mod connect;
mod engine;
mod metrics;
mod nats;
mod remote;
mod store;
mod transport;

fn main() {}
