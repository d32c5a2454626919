//! Amounts of resources, such as a node's allocatable CPU or a pod's requests, and the quantities that spell them.

use serde_json::Value;

/// One whole unit. Amounts are counted in thousandths.
pub const UNIT: u64 = 1000;
/// The resource of which every pod takes one.
pub const PODS: &str = "pods";

const DECIMAL: [&str; 7] = ["", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/// An API server accepts more, but no real node or pod has this many resources.
const MAX_RESOURCES: usize = 256;

/// Reads a quantity in thousandths, rounded up. One beyond `u64` saturates, and a negative or malformed one is `None`.
pub fn parse_quantity(text: &str) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let position = |suffixes: [&str; 7]| suffixes.iter().position(|known| *known == suffix);
    let (factor, exponent): (u128, i64) = match (suffix, position(DECIMAL), position(BINARY)) {
        (_, Some(power), _) => (1, 3 * power as i64),
        (_, _, Some(power)) => (1 << (10 * power), 0),
        ("m", ..) => (1, -3),
        ("u", ..) => (1, -6),
        ("n", ..) => (1, -9),
        _ => (1, suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into()),
    };
    let exponent = exponent + 3 - fraction.len() as i64;
    let scale = 10u128.saturating_pow(exponent.unsigned_abs().min(39) as u32);
    let value = digits.saturating_mul(factor);
    let value = if exponent < 0 { value.div_ceil(scale) } else { value.saturating_mul(scale) };
    Some(value.try_into().unwrap_or(u64::MAX))
}

/// Writes an amount of a resource as an API server would store it.
pub fn format_quantity(resource: &str, amount: u64) -> String {
    if !amount.is_multiple_of(UNIT) {
        return format!("{amount}m");
    }
    let (mut value, mut power) = (amount / UNIT, 0);
    let is_bytes = ["memory", "storage", "hugepages-"].iter().any(|word| resource.contains(word));
    let (base, suffixes) =
        if is_bytes && value.is_multiple_of(1024) { (1024, BINARY) } else { (1000, DECIMAL) };
    while value > 0 && value.is_multiple_of(base) {
        (value, power) = (value / base, power + 1);
    }
    format!("{value}{}", suffixes[power])
}

/// Thousandths of resources, sorted by the resources' names. Sums saturate.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amounts(Vec<(Box<str>, u64)>);

impl Amounts {
    /// No resource.
    pub const NONE: Self = Self(Vec::new());

    /// Reads a map of quantities. Malformed ones are left out.
    pub fn read(map: &Value) -> Self {
        let read = |quantity: &Value| match quantity {
            Value::String(text) => parse_quantity(text),
            other => parse_quantity(&other.as_number()?.to_string()),
        };
        let entries = map.as_object().into_iter().flatten().take(MAX_RESOURCES);
        entries.filter_map(|(name, quantity)| Some((name.as_str(), read(quantity)?))).collect()
    }

    /// Each resource with its amount.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, amount)| (&**name, *amount))
    }

    /// Whether no resource is listed.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The amount of one resource; 0 if it is not listed.
    pub fn get(&self, resource: &str) -> u64 {
        self.iter().find(|(name, _)| *name == resource).map_or(0, |(_, amount)| amount)
    }

    fn entry(&mut self, resource: &str) -> &mut u64 {
        let index = self.0.binary_search_by(|(name, _)| (**name).cmp(resource)).unwrap_or_else(|index| {
            self.0.reserve_exact(1);
            self.0.insert(index, (resource.into(), 0));
            index
        });
        &mut self.0[index].1
    }

    fn combine(&mut self, other: &Self, combine: impl Fn(u64, u64) -> u64) {
        for (name, amount) in other.iter() {
            let own = self.entry(name);
            *own = combine(*own, amount);
        }
    }

    /// Adds `other`, so many times.
    pub fn add(&mut self, other: &Self, times: u32) {
        self.combine(other, |own, amount| own.saturating_add(amount.saturating_mul(times.into())));
    }

    /// Takes `other` away, so many times. No amount falls below 0.
    pub fn subtract(&mut self, other: &Self, times: u32) {
        self.combine(other, |own, amount| own.saturating_sub(amount.saturating_mul(times.into())));
    }

    /// Raises each amount to at least that of `other`.
    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, u64::max);
    }

    /// These amounts, with those of `other` in their place wherever that lists one.
    pub fn overlaid(mut self, other: &Self) -> Self {
        self.combine(other, |_, amount| amount);
        self
    }

    /// How many times `each` fits in these amounts.
    pub fn fits(&self, each: &Self) -> u32 {
        let counts = each.iter().filter_map(|(name, amount)| self.get(name).checked_div(amount));
        counts.min().and_then(|count| count.try_into().ok()).unwrap_or(u32::MAX)
    }

    /// What a pod with this spec needs at its peak, given what each container needs. `field` is `requests` or `limits`.
    pub fn of_pod(spec: &Value, field: &str, of_container: impl Fn(&Value) -> Self) -> Self {
        let containers = |list: &str| spec[list].as_array().into_iter().flatten();
        let (mut total, mut peak) = (Self::NONE, Self::NONE);
        // An init container runs beside the sidecars that come before it.
        for container in containers("initContainers") {
            let mut with_sidecars = of_container(&container["resources"]);
            with_sidecars.add(&total, 1);
            peak.raise_to(&with_sidecars);
            if container["restartPolicy"] == "Always" {
                total = with_sidecars;
            }
        }
        containers("containers").for_each(|container| total.add(&of_container(&container["resources"]), 1));
        total.raise_to(&peak);
        let mut total = total.overlaid(&Self::read(&spec["resources"][field]));
        total.add(&Self::read(&spec["overhead"]), 1);
        total
    }

    /// A container's requests, which default to its limits.
    pub fn requested(resources: &Value) -> Self {
        Self::read(&resources["limits"]).overlaid(&Self::read(&resources["requests"]))
    }

    /// What a pod with this spec takes of a node, its place among the node's pods included.
    pub fn taken_by_pod(spec: &Value) -> Self {
        let mut requests = Self::of_pod(spec, "requests", Self::requested);
        *requests.entry(PODS) = UNIT;
        requests
    }
}

impl<S: AsRef<str>> FromIterator<(S, u64)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (S, u64)>>(entries: I) -> Self {
        let mut amounts = Self::NONE;
        entries.into_iter().for_each(|(name, amount)| *amounts.entry(name.as_ref()) = amount);
        amounts
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    #[test]
    fn every_form_of_a_quantity_is_read() {
        for (text, amount) in [
            ("2", 2000),
            ("+.5", 500),
            ("250m", 250),
            ("1n", 1),
            ("1.5Ki", 1_536_000),
            ("1k", 1_000_000),
            ("12e2", 1_200_000),
            ("1E-2", 10),
            ("1E", u64::MAX),
            ("1e2000000000", u64::MAX),
            ("0e2000000000", 0),
        ] {
            assert_eq!(parse_quantity(text), Some(amount), "{text}");
        }
        for text in ["", "-1", "1.2.3", "1 Gi", "1gi", "Mi", "1e"] {
            assert_eq!(parse_quantity(text), None, "{text}");
        }
    }

    #[test]
    fn a_quantity_is_written_in_its_canonical_form() {
        let bytes = |count: u64| format_quantity("requests.memory", count * UNIT);
        assert_eq!([bytes(0), bytes(2 << 30), bytes(1536 << 20), bytes(5000)], ["0", "2Gi", "1536Mi", "5k"]);
        assert_eq!([1500, 1_024_000].map(|amount| format_quantity("cpu", amount)), ["1500m", "1024"]);
    }

    #[test]
    fn a_pod_takes_its_peak() {
        let cpu = |amount: &str| json!({"resources": {"requests": {"cpu": amount}}});
        let mut sidecar = cpu("1");
        sidecar["restartPolicy"] = "Always".into();
        let limited =
            json!({"resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "9", "example.com/gpu": 2}}});
        let taken = |init: Value| {
            let spec = json!({"initContainers": init, "containers": [limited, cpu("1")], "overhead": {"cpu": "100m"}});
            Amounts::taken_by_pod(&spec)
        };
        let expected = |cpu| Amounts::from_iter([("cpu", cpu), ("example.com/gpu", 2000), (PODS, UNIT)]);
        assert_eq!(taken(json!([sidecar])), expected(3100));
        assert_eq!(taken(json!([cpu("5"), sidecar])), expected(5100));
        assert_eq!(taken(json!([sidecar, cpu("5")])), expected(6100));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn what_is_written_reads_back(value in 0..5000u64, shift in 0..50u32, text in r"[0-9.+]{0,45}\PC{0,12}") {
            for amount in [value << shift, (value << shift).saturating_mul(UNIT)] {
                for resource in ["cpu", "memory"] {
                    prop_assert_eq!(parse_quantity(&format_quantity(resource, amount)), Some(amount));
                }
            }
            let read = parse_quantity(&text);
            prop_assert!(read.is_none() || text.contains(|c: char| c.is_ascii_digit()));
        }
    }
}
