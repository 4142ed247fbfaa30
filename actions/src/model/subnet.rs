use std::net::IpAddr;

use serde::{Deserialize, Serialize};

/// No cloud gives one server more, so a shorter prefix is a value that was not filled in.
const SHORTEST_PREFIX: u32 = 48;

/// Addresses that all belong to one server: a single one, or an IPv6 network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Subnet {
    address: IpAddr,
    host_bits: u32,
}

impl Subnet {
    pub(crate) fn single(address: &str) -> Option<Self> {
        Some(Self { address: address.parse().ok()?, host_bits: 0 })
    }

    pub(crate) fn ipv6(network: &str, prefix: u32) -> Option<Self> {
        let host_bits = 128_u32.checked_sub(prefix).filter(|_| prefix >= SHORTEST_PREFIX)?;
        Some(Self { address: IpAddr::V6(network.parse().ok()?), host_bits })
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        match (self.address, address) {
            (IpAddr::V6(own), IpAddr::V6(other)) => {
                (own.to_bits() ^ other.to_bits()).checked_shr(self.host_bits) == Some(0)
            }
            (own, other) => own == other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_network_holds_its_own_addresses_and_one_without_a_size_holds_none() {
        let network = Subnet::ipv6("2001:db8:0:1::", 64).unwrap();
        let holds = |address: &str| network.contains(address.parse().unwrap());
        assert!(holds("2001:db8:0:1::") && holds("2001:db8:0:1:ffff:ffff:ffff:ffff"));
        assert!(!holds("2001:db8:0:2::") && !holds("2001:db8::1") && !holds("10.0.0.1"));
        assert_eq!([0, 129].map(|prefix| Subnet::ipv6("2001:db8::", prefix)), [None, None]);
    }
}
