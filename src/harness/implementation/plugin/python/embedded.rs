//! Starts Python in this process, and calls `wavefill_host.py`. Only the stable ABI is used, so any version will do.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::OnceLock;

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::interpreter::Interpreter;
use crate::error::{Error, Result};

type Object = *mut c_void;

/// `Py_file_input`.
const FILE_INPUT: c_int = 257;

/// Each imports only those before it.
const MODULES: [(&CStr, &str); 5] = [
    (c"wavefill_errors", include_str!("wavefill_errors.py")),
    (c"wavefill_scripts", include_str!("wavefill_scripts.py")),
    (c"wavefill_devices", include_str!("wavefill_devices.py")),
    (c"wavefill_products", include_str!("wavefill_products.py")),
    (c"wavefill_host", include_str!("wavefill_host.py")),
];

static HOST: OnceLock<Result<Host>> = OnceLock::new();

/// The functions of `wavefill_host.py`, and those of libpython that calling them takes.
pub struct Host {
    answer: Object,
    run: Object,
    take_gil: unsafe extern "C" fn() -> c_int,
    release_gil: unsafe extern "C" fn(c_int),
    call: unsafe extern "C" fn(Object, *const c_char, ...) -> Object,
    bytes: unsafe extern "C" fn(Object) -> *const c_char,
    decref: unsafe extern "C" fn(Object),
    print_error: unsafe extern "C" fn(),
}

// SAFETY: the objects live as long as the process, and are used only under the GIL.
unsafe impl Send for Host {}
// SAFETY: as above.
unsafe impl Sync for Host {}

impl Host {
    /// Python is never finalised, since PyTorch cannot be imported twice.
    pub fn get() -> Result<&'static Self> {
        let interpreter = Interpreter::chosen().expect("the command chose a Python for its plug-ins");
        HOST.get_or_init(|| Self::start(interpreter)).as_ref().map_err(Error::clone)
    }

    pub fn started() -> Option<&'static Self> {
        HOST.get()?.as_ref().ok()
    }

    fn start(interpreter: &Interpreter) -> Result<Self> {
        let Interpreter { executable, libpython, utf8_mode, torch_dependencies, .. } = interpreter;
        if let Some(file) = torch_dependencies {
            // SAFETY: importing PyTorch loads it, with these flags.
            std::mem::forget(unsafe { Library::open(Some(file), RTLD_NOW | RTLD_GLOBAL)? });
        }
        // SAFETY: it is the library of the user's Python. Extension modules expect its symbols to be global.
        let library = Box::leak(Box::new(unsafe { Library::open(Some(libpython), RTLD_NOW | RTLD_GLOBAL)? }));
        macro_rules! function {
            ($name:ident: fn($($argument:ty),*) $(-> $result:ty)?) => {
                *library.get::<unsafe extern "C" fn($($argument),*) $(-> $result)?>(stringify!($name).as_bytes())?
            };
        }
        let c_string = |bytes: &[u8]| CString::new(bytes).expect("paths and sources have no NUL");
        // SAFETY: each symbol has the type that the stable ABI gives it. `HOST` lets this run once, on a thread that
        // holds the GIL from the initialisation to `PyEval_SaveThread`. The references that it takes are never released.
        unsafe {
            // In the C locale, the executable would turn this on by itself.
            if let Ok(flag) = library.get::<*mut c_int>(b"Py_UTF8Mode") {
                **flag = *utf8_mode;
            }
            // The program's name is how Python finds its standard library and its virtual environment.
            let decode = function!(Py_DecodeLocale: fn(*const c_char, *mut usize) -> *const c_void);
            let name = decode(c_string(executable.as_os_str().as_bytes()).as_ptr(), ptr::null_mut());
            function!(Py_SetProgramName: fn(*const c_void))(name);
            // The worker handles its own signals.
            function!(Py_InitializeEx: fn(c_int))(0);

            let compile = function!(Py_CompileString: fn(*const c_char, *const c_char, c_int) -> Object);
            let execute = function!(PyImport_ExecCodeModule: fn(*const c_char, Object) -> Object);
            let attribute = function!(PyObject_GetAttrString: fn(Object, *const c_char) -> Object);
            let print_error = function!(PyErr_Print: fn());
            let mut module = ptr::null_mut();
            for (name, source) in MODULES {
                let file = c_string(&[b"<", name.to_bytes(), b">"].concat());
                let code = compile(c_string(source.as_bytes()).as_ptr(), file.as_ptr(), FILE_INPUT);
                module = if code.is_null() { code } else { execute(name.as_ptr(), code) };
                if module.is_null() {
                    print_error();
                    let python = executable.display();
                    return Err(Error::Device(format!(
                        "{python} cannot import PyTorch; the traceback is above"
                    )));
                }
            }
            let host = Self {
                answer: attribute(module, c"answer".as_ptr()),
                run: attribute(module, c"run".as_ptr()),
                take_gil: function!(PyGILState_Ensure: fn() -> c_int),
                release_gil: function!(PyGILState_Release: fn(c_int)),
                call: *library.get(b"PyObject_CallFunction")?,
                bytes: function!(PyBytes_AsString: fn(Object) -> *const c_char),
                decref: function!(Py_DecRef: fn(Object)),
                print_error,
            };
            function!(PyEval_SaveThread: fn() -> *mut c_void)();
            Ok(host)
        }
    }

    /// Calls one of the host's `REQUESTS` with a list of arguments.
    pub fn ask<T: DeserializeOwned>(&self, request: &str, arguments: Value) -> Result<T> {
        let text = CString::new(json!([request, arguments]).to_string()).expect("JSON escapes NUL");
        // SAFETY: the format `y` takes one C string.
        parse(&self.with_gil(|| unsafe { (self.call)(self.answer, c"y".as_ptr(), text.as_ptr()) })?)
    }

    /// This is timed, so it passes an integer, and gets no text back unless it fails.
    pub fn run(&self, handle: usize) -> Result<()> {
        // SAFETY: the format `n` takes one `Py_ssize_t`.
        let reply =
            self.with_gil(|| unsafe { (self.call)(self.run, c"n".as_ptr(), handle.cast_signed()) })?;
        if reply.is_empty() { Ok(()) } else { parse(&reply) }
    }

    /// `call` calls one of the host's functions, which return `bytes`.
    fn with_gil(&self, call: impl FnOnce() -> Object) -> Result<Vec<u8>> {
        // SAFETY: any thread may take the GIL, and the bytes are copied before their object is released.
        unsafe {
            let gil = (self.take_gil)();
            let object = call();
            let reply = (!object.is_null()).then(|| CStr::from_ptr((self.bytes)(object)).to_bytes().to_vec());
            if object.is_null() {
                (self.print_error)()
            } else {
                (self.decref)(object)
            }
            (self.release_gil)(gil);
            reply.ok_or_else(|| Error::Device("Python failed; the traceback is above".into()))
        }
    }
}

/// A reply is a `Result` in serde's form.
fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T> {
    serde_json::from_slice(reply)
        .map_err(|error| Error::Device(format!("Python's reply is not valid: {error}")))?
}
