//! Host names, the patterns that allow them, and which addresses are public.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr};

use carina_schemas::{Error, Result};
use ipnet::IpNet;

/// IANA's special-purpose ranges, multicast, and the one public address that a cloud reserves for
/// its own agent.
const NOT_PUBLIC: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 \
    169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 \
    198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20";

#[derive(Clone, Debug, PartialEq)]
pub enum Host {
    /// In lower case, without a final dot.
    Name(String),
    Address(IpAddr),
}

impl Host {
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Some(Self::Address(address.to_canonical()));
        }
        let name = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_label = |label: &str| {
            !label.is_empty()
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        // Resolvers read `127.1` and `0x7f000001` as addresses.
        let last = name.rsplit('.').next()?;
        let numeric = last.starts_with("0x") || last.bytes().all(|byte| byte.is_ascii_digit());
        (name.len() <= 253 && name.split('.').all(is_label) && !numeric).then_some(Self::Name(name))
    }

    /// As it stands in a URL.
    pub fn with_port(&self, port: u16) -> String {
        match self {
            Self::Address(IpAddr::V6(address)) => format!("[{address}]:{port}"),
            host => format!("{host}:{port}"),
        }
    }
}

impl Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// Splits `host`, `host:port`, `[v6]`, `[v6]:port` or a bare IPv6 address.
pub fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    let (host, rest) = match text.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None if text.matches(':').count() == 1 => text.split_at(text.find(':')?),
        None => (text, ""),
    };
    let port = if rest.is_empty() { None } else { Some(rest.strip_prefix(':')?.parse().ok()?) };
    Some((host, port))
}

enum Pattern {
    Any,
    Name(String),
    /// With its leading dot.
    Below(String),
    Range(IpNet),
}

#[derive(Default)]
pub struct HostList(Vec<(Pattern, Option<u16>)>);

impl HostList {
    pub fn new(entries: &[String]) -> Result<Self> {
        let parse = |entry: &String| {
            parse_entry(entry).ok_or_else(|| {
                Error::new("invalid_host", format!("{entry:?} is not a host pattern")).with_hint(
                    "give HOST, HOST:PORT, *.DOMAIN, ADDRESS/BITS or *, in ASCII and with no scheme or path",
                )
            })
        };
        entries.iter().map(parse).collect::<Result<_>>().map(Self)
    }

    /// A NO_PROXY value, in which a name stands for its subdomains too.
    pub fn from_no_proxy(value: &str) -> Self {
        let entries = value
            .split([',', ' '])
            .map(|entry| entry.trim_start_matches("*.").trim_start_matches('.'));
        let forms = entries.flat_map(|entry| [entry.to_owned(), format!("*.{entry}")]);
        Self(forms.filter_map(|entry| parse_entry(&entry)).collect())
    }

    pub fn matches(&self, host: &Host, port: u16) -> bool {
        self.on_port(port).any(|pattern| match (pattern, host) {
            (Pattern::Any, _) => true,
            (Pattern::Name(listed), Host::Name(name)) => listed == name,
            (Pattern::Below(domain), Host::Name(name)) => name.ends_with(domain),
            (Pattern::Range(range), Host::Address(address)) => range.contains(address),
            _ => false,
        })
    }

    /// Whether a host that matches may be reached at `address`. Whoever owns a name chooses its
    /// addresses, so listing the name does not open a private one.
    pub fn admits(&self, host: &Host, address: IpAddr, port: u16) -> bool {
        let address = address.to_canonical();
        let is_localhost = matches!(host, Host::Name(name) if name == "localhost");
        is_public(address)
            || self.on_port(port).any(|pattern| match pattern {
                Pattern::Range(range) => range.contains(&address),
                Pattern::Name(name) => is_localhost && name == "localhost" && address.is_loopback(),
                _ => false,
            })
    }

    /// Whether `host` is listed as itself, on any port.
    pub fn names(&self, host: &Host) -> bool {
        self.0.iter().any(|(pattern, _)| match (pattern, host) {
            (Pattern::Name(listed), Host::Name(name)) => listed == name,
            (Pattern::Range(range), Host::Address(address)) => range.contains(address),
            _ => false,
        })
    }

    fn on_port(&self, port: u16) -> impl Iterator<Item = &Pattern> {
        let applies =
            move |(_, only): &&(Pattern, Option<u16>)| only.is_none_or(|only| only == port);
        self.0.iter().filter(applies).map(|(pattern, _)| pattern)
    }
}

fn parse_entry(entry: &str) -> Option<(Pattern, Option<u16>)> {
    let (host, port) = split_port(entry)?;
    let pattern = if host == "*" {
        Pattern::Any
    } else if let Ok(range) = host.parse() {
        Pattern::Range(range)
    } else {
        let domain = host.strip_prefix("*.");
        match (Host::parse(domain.unwrap_or(host))?, domain) {
            (Host::Name(name), Some(_)) => Pattern::Below(format!(".{name}")),
            (Host::Name(name), None) => Pattern::Name(name),
            (Host::Address(address), None) => Pattern::Range(address.into()),
            (Host::Address(_), Some(_)) => return None,
        }
    };
    Some((pattern, port))
}

fn is_public(address: IpAddr) -> bool {
    if let IpAddr::V6(v6) = address {
        match v6.segments() {
            // NAT64 stands for the IPv4 address in its last four bytes.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => {
                return is_public(Ipv4Addr::from(v6.to_bits() as u32).into());
            }
            [0x2000..=0x3fff, ..] => {}
            _ => return false,
        }
    }
    let mut ranges = NOT_PUBLIC.split(' ').map(|range| range.parse::<IpNet>().expect("a range"));
    !ranges.any(|range| range.contains(&address))
}

#[cfg(test)]
mod tests {
    use super::{Host, HostList};

    fn list(entries: &str) -> HostList {
        HostList::new(&Vec::from_iter(entries.split(' ').map(Into::into))).unwrap()
    }

    #[test]
    fn patterns_match_whole_labels_and_their_port() {
        let list = list("Example.com *.example.org db.test:5432 10.1.0.0/16 [::1]:80");
        let matches = |host, port| list.matches(&Host::parse(host).unwrap(), port);
        for (host, port) in [
            ("EXAMPLE.com.", 1),
            ("a.b.example.org", 443),
            ("db.test", 5432),
            ("10.1.2.3", 9),
            ("::1", 80),
        ] {
            assert!(matches(host, port), "{host}");
        }
        for (host, port) in [
            ("a.example.com", 1),
            ("example.org", 1),
            ("badexample.org", 1),
            ("db.test", 1),
            ("::1", 81),
        ] {
            assert!(!matches(host, port), "{host}");
        }
    }

    #[test]
    fn a_name_opens_no_private_address() {
        let name = Host::parse("example.com").unwrap();
        let admits =
            |entries, address: &str| list(entries).admits(&name, address.parse().unwrap(), 80);
        for address in "127.0.0.1 0.0.0.0 10.0.0.1 169.254.1.1 100.64.0.1 ::1 :: fd00::1 fe80::1 ::ffff:10.0.0.1 64:ff9b::a00:1".split(' ') {
            assert!(!admits("* example.com localhost", address), "{address}");
        }
        assert!(admits("example.com 10.0.0.0/8", "10.0.0.1"));
        assert!(admits("*", "11.0.0.1") && admits("*", "2600::1") && admits("*", "64:ff9b::b00:1"));
    }

    #[test]
    fn malformed_patterns_are_refused() {
        for entry in [
            "",
            "https://example.com",
            "example.com/path",
            "a b",
            "*example.com",
            "127.1",
            "0x7f000001",
            "a:99999",
            "a\0.b",
        ] {
            assert!(HostList::new(&[entry.into()]).is_err(), "{entry:?}");
        }
    }
}
