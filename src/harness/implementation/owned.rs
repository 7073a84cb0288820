//! Ownership of a library's handles and descriptors.

/// One of a library's objects, with the function that destroys it.
pub struct Owned<Raw: Copy> {
    pub raw: Raw,
    destroy: unsafe extern "C" fn(Raw) -> u32,
}

impl<Raw: Copy> Owned<Raw> {
    /// # Safety
    /// `destroy` frees `raw`, nothing else frees it, and the library is never unloaded.
    pub unsafe fn new(raw: Raw, destroy: unsafe extern "C" fn(Raw) -> u32) -> Self {
        Self { raw, destroy }
    }
}

impl<Raw: Copy> Drop for Owned<Raw> {
    fn drop(&mut self) {
        // SAFETY: this value alone owns the object.
        unsafe { (self.destroy)(self.raw) };
    }
}

/// Creates an `Owned` from a function table's create and destroy functions. `$checker` is as for `checked!`.
macro_rules! owned {
    ($checker:expr, $table:expr, $create:ident($($argument:expr),*), $destroy:ident) => {{
        let (mut raw, destroy) = (std::ptr::null_mut(), *$crate::backend::loader::function!($table, $destroy)?);
        $crate::backend::loader::checked!($checker, $table, $create(&mut raw $(, $argument)*))
            .map(|()| $crate::harness::implementation::owned::Owned::new(raw, destroy))
    }};
}
pub(super) use owned;
