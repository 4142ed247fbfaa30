//! A server's address, as events spell it.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

/// Also takes what Prometheus's `instance` label holds. Every spelling of one address gives the same value.
pub fn parse(text: &str) -> Result<IpAddr, String> {
    let text = text.trim();
    let with_port = || text.parse::<SocketAddr>().ok().map(|socket| socket.ip());
    let in_brackets = || text.strip_prefix('[')?.strip_suffix(']')?.parse::<Ipv6Addr>().ok().map(IpAddr::V6);
    let address = text.parse::<IpAddr>().ok().or_else(with_port).or_else(in_brackets);
    address.map(|address| address.to_canonical()).ok_or_else(|| {
        let text: String = text.chars().take(80).collect();
        format!("{text:?} is not an address such as 10.0.0.5 or [2001:db8::1]:9100; for a name, use `server_name`")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_one_address() {
        for text in ["10.0.0.5", "10.0.0.5:9100", " 10.0.0.5\n", "::ffff:10.0.0.5", "[::ffff:a00:5]:9100"] {
            assert_eq!(parse(text).unwrap().to_string(), "10.0.0.5", "{text}");
        }
        for text in ["2001:db8::1", "[2001:db8::1]", "[2001:db8::1]:9100", "2001:0DB8:0:0:0:0:0:0001"] {
            assert_eq!(parse(text).unwrap().to_string(), "2001:db8::1", "{text}");
        }
    }

    #[test]
    fn what_only_looks_like_an_address_is_refused() {
        for text in ["", "worker-1:9100", "10.0.0", "010.0.0.5", "10.0.0.0/24", "10.0.0.5:", "[10.0.0.5]", "47"] {
            assert!(parse(text).unwrap_err().contains("`server_name`"), "{text}");
        }
    }
}
