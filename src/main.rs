mod store;

mod api;

fn main() {}
