//! Checked calls into a library, and ownership of the handles and descriptors that they create.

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

/// `call!(api.function(...))` calls a function of the table `api.0`, and passes its status to `api.check`.
macro_rules! call {
    ($api:ident.$function:ident($($argument:expr),*)) => {
        $crate::backend::loader::checked!($api, $api.0, $function($($argument),*))
    };
    ($holder:ident.$api:ident.$function:ident($($argument:expr),*)) => {
        $crate::backend::loader::checked!($holder.$api, $holder.$api.0, $function($($argument),*))
    };
}

/// Like `call!`, for a function that writes a new object through its first argument. Returns an `Owned`.
macro_rules! owned {
    ($api:ident.$create:ident($($argument:expr),*), $destroy:ident) => {{
        let (mut raw, destroy) = (std::ptr::null_mut(), *$crate::backend::loader::function!($api.0, $destroy)?);
        $crate::backend::loader::checked!($api, $api.0, $create(&mut raw $(, $argument)*))
            .map(|()| $crate::harness::implementation::ffi::Owned::new(raw, destroy))
    }};
}
pub(super) use {call, owned};
