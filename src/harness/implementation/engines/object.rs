//! Ownership of an engine's objects.

use crate::error::Result;

pub struct Object<T> {
    pub raw: *mut T,
    release: Box<dyn Fn(*mut T)>,
}

impl<T> Object<T> {
    /// `create` writes a new object through its argument, and `release` is called once, on that object.
    pub fn new(
        create: impl FnOnce(*mut *mut T) -> Result<()>,
        release: impl Fn(*mut T) + 'static,
    ) -> Result<Self> {
        let mut raw = std::ptr::null_mut();
        create(&raw mut raw).map(|()| Self { raw, release: Box::new(release) })
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        (self.release)(self.raw);
    }
}
