//! State that a higher layer attaches to something from a lower one.

use std::{any::Any, sync::OnceLock};

/// At most one value of each type. Each is made at its first use, and dropped with the rest.
#[derive(Default)]
pub(crate) struct Extensions(OnceLock<Box<Entry>>);

/// A list, since there are only a few, and reading it takes no lock.
struct Entry {
    value: Box<dyn Any + Send + Sync>,
    rest: Extensions,
}

impl Extensions {
    pub(crate) fn get<T: Default + Any + Send + Sync>(&self) -> &T {
        let entry =
            self.0.get_or_init(|| Box::new(Entry { value: Box::new(T::default()), rest: Self::default() }));
        entry.value.downcast_ref().unwrap_or_else(|| entry.rest.get())
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;

    use super::*;

    #[test]
    fn each_type_has_its_own_value_which_lasts() {
        let extensions = Extensions::default();
        *extensions.get::<Mutex<u8>>().lock() = 1;
        *extensions.get::<Mutex<u16>>().lock() = 2;
        assert_eq!(*extensions.get::<Mutex<u8>>().lock(), 1);
        assert_eq!(*extensions.get::<Mutex<u16>>().lock(), 2);
    }
}
