mod config;
mod nats;
mod store;

mod api;

fn main() {}
