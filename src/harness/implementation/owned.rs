//! A library's handles and descriptors, which go with their owner.

/// One of a library's objects, with the function that destroys it.
pub struct Owned<Raw: Copy> {
    pub raw: Raw,
    destroy: unsafe extern "C" fn(Raw) -> u32,
}

impl<Raw: Copy> Owned<Raw> {
    /// # Safety
    /// `destroy` is what takes `raw` back, nothing else does, and its library is never unloaded.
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

/// Makes one with a table's two functions for it. `$checker` is as for `checked!`.
macro_rules! owned {
    ($checker:expr, $table:expr, $create:ident($($argument:expr),*), $destroy:ident) => {{
        let (mut raw, destroy) = (std::ptr::null_mut(), *$crate::backend::loader::function!($table, $destroy)?);
        $crate::backend::loader::checked!($checker, $table, $create(&mut raw $(, $argument)*))
            .map(|()| $crate::harness::implementation::owned::Owned::new(raw, destroy))
    }};
}
pub(super) use owned;
