//! ONNX Runtime, by its C API. `session` binds a model to memory, and the other files choose a provider's settings.

/// `call!(runtime.Function(...))` calls a function of the API's table, and checks its status.
macro_rules! call {
    ($runtime:ident.$function:ident($($argument:expr),*)) => {
        $runtime.check(($runtime.api.$function)($($argument),*))
    };
}

/// Like `call!`, for a function that writes a new object through its last argument. Returns an `Object`.
macro_rules! object {
    ($runtime:ident.$create:ident($($argument:expr),*), $release:ident) => {{
        let release = $runtime.api.$release;
        Object::new(|out| call!($runtime.$create($($argument,)* out)), move |raw| release(raw))
    }};
}

pub mod cpu;
pub mod gpu;
mod session;

use ort_sys::{ORT_API_VERSION, OrtApi, OrtApiBase, OrtEnv, OrtLoggingLevel, OrtStatusPtr};

use super::object::Object;
use super::search::Places;
use crate::backend::loader::status_name;
use crate::error::{Error, Result};
use crate::harness::implementation::LoadedLibrary;

const PLACES: Places = Places {
    file: "libonnxruntime.so",
    root_variable: "ONNXRUNTIME_ROOT",
    in_root: &["lib", "lib64"],
    in_site_packages: "onnxruntime/capi",
};

#[derive(Clone, Copy)]
struct Api {
    api: &'static OrtApi,
}

pub struct OnnxRuntime {
    api: Api,
    environment: Object<OrtEnv>,
    pub library: LoadedLibrary,
}

impl Api {
    fn check(self, status: OrtStatusPtr) -> Result<()> {
        if status.0.is_null() {
            return Ok(());
        }
        // SAFETY: a status that is not null has a message, and is ours to release.
        unsafe {
            let message = status_name((self.api.GetErrorMessage)(status.0), 0);
            (self.api.ReleaseStatus)(status.0);
            Err(Error::Device(message.trim().into()))
        }
    }
}

impl OnnxRuntime {
    pub fn load() -> Result<Self> {
        let loaded = PLACES.load(Ok)?;
        // SAFETY: the entry point has this signature. It returns a static table, as `GetApi` does unless the library is
        // older than the version asked for. The library is never unloaded.
        unsafe {
            let base = &*loaded.table.get::<unsafe extern "C" fn() -> *const OrtApiBase>(b"OrtGetApiBase")?();
            let version = status_name((base.GetVersionString)(), 0);
            let too_old =
                || Error::Unsupported(format!("it is {version}, and 1.{ORT_API_VERSION} is needed"));
            let api = Api { api: (base.GetApi)(ORT_API_VERSION).as_ref().ok_or_else(too_old)? };
            // Errors also come back as statuses, so its log would only repeat them.
            let quiet = OrtLoggingLevel::ORT_LOGGING_LEVEL_FATAL;
            let environment = object!(api.CreateEnv(quiet, c"wavefill".as_ptr()), ReleaseEnv)?;
            call!(api.DisableTelemetryEvents(environment.raw))?;
            Ok(Self { api, environment, library: LoadedLibrary::on_cpu(version, &loaded.path) })
        }
    }
}
