//! Lets the stores of many members share the strings of a key that they all hold.

use std::{collections::HashSet, sync::Arc};

use federate_api::Key;
use parking_lot::Mutex;

/// The keys in use. Unused ones are dropped whenever the pool has doubled, so it holds at most twice the keys that were in
/// use then.
#[derive(Default)]
pub(crate) struct KeyPool(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    keys: HashSet<Key>,
    sweep_at: usize,
}

impl KeyPool {
    /// A key that equals `key`, and shares its strings with every equal key that this pool has returned.
    pub fn share(&self, key: Key) -> Key {
        let mut inner = self.0.lock();
        if let Some(shared) = inner.keys.get(&key) {
            return shared.clone();
        }
        if inner.keys.len() >= inner.sweep_at {
            inner.keys.retain(|key| Arc::strong_count(&key.name) > 1);
            inner.sweep_at = 2 * inner.keys.len();
        }
        inner.keys.insert(key.clone());
        key
    }
}

#[cfg(test)]
mod tests {
    use federate_api::Resource;

    use super::*;

    #[test]
    fn a_key_in_use_stays_shared_while_unused_ones_are_dropped() {
        let (pool, key) = (KeyPool::default(), |name: &str| Resource::NODE.key("", name));
        let held = pool.share(key("held"));
        for number in 0..1000 {
            assert_eq!(pool.share(key(&number.to_string())), key(&number.to_string()));
        }
        assert!(Arc::ptr_eq(&pool.share(key("held")).name, &held.name));
        assert_eq!(pool.0.lock().keys.len(), 2);
    }
}
