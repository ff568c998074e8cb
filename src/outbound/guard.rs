//! The address guard, which decides which IP addresses a request may go to. It opens no socket.

use std::net::{IpAddr, Ipv4Addr};
use std::str::FromStr;
use std::sync::LazyLock;

use ipnetwork::IpNetwork;

use crate::model::failure::BlockReason;

/// The blocked ranges, from IANA's registries of special-purpose addresses. The first match gives the reason.
const BLOCKED_RANGES: &[(BlockReason, &str)] = &[
    (BlockReason::Loopback, "loopback"),
    (BlockReason::Metadata, "168.63.129.16, 169.254.169.254"),
    (BlockReason::Private, "10.0.0.0/8, 100.64.0.0/10, 172.16.0.0/12, 192.168.0.0/16, fc00::/7, fec0::/10"),
    (BlockReason::LinkLocal, "169.254.0.0/16, fe80::/10"),
    (BlockReason::Translated, "192.88.99.0/24, 64:ff9b:1::/48, 2001::/32, 2002::/16"),
    (BlockReason::Multicast, "224.0.0.0/4, ff00::/8"),
    (
        BlockReason::Reserved,
        "0.0.0.0/8, 192.0.0.0/24, 192.0.2.0/24, 198.18.0.0/15, 198.51.100.0/24, 203.0.113.0/24, 240.0.0.0/4",
    ),
    (BlockReason::Reserved, "2001::/23, 2001:db8::/32, 3fff::/20"),
    // Everything outside 2000::/3, the only range from which global addresses are allocated.
    (BlockReason::Reserved, "::/3, 4000::/2, 8000::/1"),
];

/// The parts of the blocked ranges that IANA marks as globally reachable. The first is NAT64's well-known prefix.
const GLOBALLY_REACHABLE: &str =
    "64:ff9b::/96, 2001:1::1, 2001:1::2, 2001:1::3, 2001:3::/32, 2001:4:112::/48, 2001:20::/28, 2001:30::/28";

/// Returns the IPv4 addresses that a NAT64, 6to4 or Teredo gateway could translate `address` to.
fn embedded_ipv4_addresses(address: IpAddr) -> Vec<Ipv4Addr> {
    let IpAddr::V6(address) = address else { return Vec::new() };
    let bits = address.to_bits();
    let last_32_bits = |bits: u128| Ipv4Addr::from_bits(bits as u32);
    match address.segments() {
        [0x64, 0xff9b, 0, 0, 0, 0, ..] => vec![last_32_bits(bits)],
        // A local NAT64 prefix may have 48, 56, 64 or 96 bits, so each length gives one candidate. RFC 6052 skips the
        // ninth byte. A candidate that starts with a zero byte is only padding.
        [0x64, 0xff9b, 1, ..] => {
            let packed = bits >> 64 << 56 | bits & ((1 << 56) - 1);
            let candidates = [40, 32, 24, 0].map(|shift| last_32_bits(packed >> shift));
            let possible = Vec::from_iter(candidates.into_iter().filter(|inner| inner.octets()[0] != 0));
            if possible.is_empty() { candidates.into() } else { possible }
        }
        [0x2002, ..] => vec![last_32_bits(bits >> 80)],
        [0x2001, 0, ..] => vec![last_32_bits(!bits)],
        _ => Vec::new(),
    }
}

/// The otherwise blocked ranges that an operator has allowed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AllowList(Vec<IpNetwork>);

impl AllowList {
    pub fn check(&self, address: IpAddr) -> Result<(), BlockReason> {
        static RANGES: LazyLock<Vec<(BlockReason, AllowList)>> = LazyLock::new(|| {
            BLOCKED_RANGES.iter().map(|(kind, ranges)| (*kind, ranges.parse().expect("the table is valid"))).collect()
        });
        static REACHABLE: LazyLock<AllowList> =
            LazyLock::new(|| GLOBALLY_REACHABLE.parse().expect("the table is valid"));
        let address = address.to_canonical();
        match RANGES.iter().find(|(_, ranges)| ranges.contains(address)) {
            Some((kind, _)) if !self.contains(address) && !REACHABLE.contains(address) => Err(*kind),
            // Allowing a gateway's range does not allow the private IPv4 addresses behind it.
            _ => embedded_ipv4_addresses(address).into_iter().try_for_each(|inner| self.check(inner.into())),
        }
    }

    /// Whether each range of `other` lies within one range of this list.
    pub fn covers(&self, other: &Self) -> bool {
        let within = |range: &IpNetwork, ours: &IpNetwork| ours.prefix() <= range.prefix() && ours.contains(range.ip());
        other.0.iter().all(|range| self.0.iter().any(|ours| within(range, ours)))
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|range| range.contains(address))
    }
}

impl FromStr for AllowList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.replace("loopback", "127.0.0.0/8,::1/128");
        let ranges = text.split(',').map(str::trim).filter(|range| !range.is_empty()).map(|range| {
            // `IpNetwork` alone would accept a typo such as 10.2/16, and read it as a different range.
            let whole = range.split('/').next().is_some_and(|address| address.parse::<IpAddr>().is_ok());
            let network = range.parse().ok().filter(|_| whole);
            network.ok_or_else(|| format!("{range:?} is not a network such as 10.20.0.0/16, or the word loopback"))
        });
        ranges.collect::<Result<_, _>>().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use proptest::prelude::*;

    use super::*;
    use crate::model::seeded;

    fn check(allowed: &str, address: &str) -> Result<(), BlockReason> {
        allowed.parse::<AllowList>().unwrap().check(address.parse().unwrap())
    }

    /// Lists the blocked IPv4 ranges independently, by octets, to cross-check the table.
    fn is_refused(address: Ipv4Addr) -> bool {
        matches!(
            address.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [168, 63, 129, 16]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 0, 0 | 2, _]
                | [192, 88, 99, _]
                | [192, 168, ..]
                | [198, 18 | 19, ..]
                | [198, 51, 100, _]
                | [203, 0, 113, _]
        )
    }

    #[test]
    fn every_ipv4_range_ends_where_it_should() {
        for high in 0..=u16::MAX {
            let [a, b] = high.to_be_bytes();
            for c in [0, 1, 2, 99, 100, 113, 129, 255] {
                let address = Ipv4Addr::new(a, b, c, 16);
                assert_eq!(AllowList::default().check(address.into()).is_err(), is_refused(address), "{address}");
            }
        }
    }

    #[test]
    fn ipv6_ranges_are_refused_and_their_neighbours_are_not() {
        for refused in [
            "::",
            "::1",
            "::10.0.0.1",
            "64:ff9b:1::1",
            "100::1",
            "100:0:0:1::1",
            "2001:2::1",
            "2001:10::1",
            "2001:1f:ffff::1",
            "2001:1::4",
            "::ffff:0:10.0.0.1",
            "64:ff9b::10.0.0.1",
            "2001:db8::1",
            "3fff:fff::1",
            "5f00::1",
            "fc00::1",
            "fdff::1",
            "fe80::1",
            "fec0::1",
            "ff02::1",
        ] {
            assert!(check("", refused).is_err(), "{refused}");
        }
        for public in [
            "2001:1::1",
            "2001:200::1",
            "2001:20::1",
            "64:ff9b::8.8.8.8",
            "2001:db9::1",
            "2003::1",
            "3fff:1000::1",
            "2606:4700::1",
            "::ffff:8.8.8.8",
        ] {
            assert_eq!(check("", public), Ok(()), "{public}");
        }
    }

    #[test]
    fn a_refusal_says_why_and_only_an_allow_list_lifts_it() {
        assert_eq!(check("10.0.0.0/8", "169.254.169.254"), Err(BlockReason::Metadata));
        assert_eq!(check("loopback", "169.254.0.1"), Err(BlockReason::LinkLocal));
        assert_eq!(check("10.20.0.0/16", "10.21.0.1"), Err(BlockReason::Private));
        assert_eq!(check("", "::ffff:127.0.0.1"), Err(BlockReason::Loopback));
        for address in ["10.20.3.4", "::1", "::ffff:127.0.0.1"] {
            assert_eq!(check(" 10.20.0.0/16 , loopback,", address), Ok(()));
        }
        for bad in ["10.2/16", "10.0.0.0/33", "private", "10.0.0.0/8 172.16.0.0/12"] {
            assert!(bad.parse::<AllowList>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_local_nat64_prefix_of_any_length_hides_no_private_address() {
        let opened: AllowList = "64:ff9b:1::/48".parse().unwrap();
        let check = |address: &str| opened.check(format!("64:ff9b:1:{address}").parse().unwrap());
        for private in ["a00:0:100:808:808", "a:0:1:808:808", "0:a:0:108:808", ":10.0.0.1"] {
            assert_eq!(check(private), Err(BlockReason::Private), "{private}");
        }
        assert_eq!(["808:8:800::", ":8.8.8.8", ":"].map(check), [Ok(()), Ok(()), Err(BlockReason::Reserved)]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn no_ipv6_wrapping_gets_a_refused_ipv4_address_through(
            first in prop::sample::select(vec![0u8, 10, 100, 127, 169, 172, 192, 198, 224, 8]),
            rest: [u8; 3],
        ) {
            let inner = Ipv4Addr::new(first, rest[0], rest[1], rest[2]);
            let guard = AllowList::default();
            prop_assert_eq!(guard.check(inner.to_ipv6_mapped().into()), guard.check(inner.into()));
            let bits = u128::from(inner.to_bits());
            let nat64 = 0x0064_ff9b << 96 | bits;
            let six_to_four = 0x2002 << 112 | bits << 80;
            let teredo = 0x2001_0000 << 96 | (bits ^ 0xffff_ffff);
            let opened: AllowList = "64:ff9b::/32, 2002::/16, 2001::/32".parse().unwrap();
            for wrapped in [nat64, nat64 | 1 << 80, six_to_four, teredo] {
                let address = Ipv6Addr::from_bits(wrapped).into();
                let judged = guard.check(inner.into());
                prop_assert_eq!(guard.check(address), if wrapped == nat64 { judged } else { Err(BlockReason::Translated) });
                prop_assert_eq!(opened.check(address), judged);
            }
        }
    }
}
