//! The rule for members' and federations' names, which end up in labels and DNS names.

/// A name that is not a DNS label.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a valid name; use 1 to 63 lower-case letters, digits and hyphens, with no hyphen at either end"
)]
pub struct InvalidName(String);

/// Accepts an RFC 1123 label.
pub fn check_name(name: &str) -> Result<(), InvalidName> {
    let valid = (1..=63).contains(&name.len())
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !name.starts_with('-')
        && !name.ends_with('-');
    if valid { Ok(()) } else { Err(InvalidName(name.to_owned())) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_dns_labels_pass() {
        for name in ["a", "eu-1", "1", &"a".repeat(63)] {
            assert!(check_name(name).is_ok(), "{name}");
        }
        for name in ["", "EU", "a.b", "a_b", "-a", "a-", "a/b", "é", &"a".repeat(64)] {
            assert!(check_name(name).is_err(), "{name}");
        }
    }
}
