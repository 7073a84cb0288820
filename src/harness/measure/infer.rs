//! Runs a model once, from `.npy` files to `.npy` files.

use std::fs;
use std::path::{Path, PathBuf};

use crate::backend::pages::map_file;
use crate::backend::{DeviceId, Queue};
use crate::error::Error;
use crate::exec::Executable;
use crate::harness::store::{DeviceEntry, cannot_write, replace};
use crate::harness::workload::{Source, npy};
use crate::net::{Graph, ImageLayout, InputSpec, Model, Port, Program};

use crate::problem::{Dtype, Product, Tensor};

/// A model with its inputs read, and its output files checked.
pub struct Inference {
    model: Model,
    graph: Graph,
    pub program: Program,
    inputs: Vec<Tensor>,
    outputs: Vec<Option<PathBuf>>,
}

impl Inference {
    /// `inputs` and `outputs` are each `[NAME=]FILE`.
    pub fn new(
        path: &Path,
        inputs: &[PathBuf],
        outputs: &[PathBuf],
        dtype: Option<Dtype>,
    ) -> Result<Self, String> {
        let file = path.display();
        let of_model = |error: Error| format!("{file}: {error}");
        let source = Source::named(path);
        // A mapped file's pages are dropped as its weights are packed, so that the weights are in memory only once.
        let model =
            source.plain_file().map_or_else(|| source.open(), |path| Model::open_with(path, map_file));
        let model = model.map_err(of_model)?;
        let (inputs, outputs) =
            (files_for("input", inputs, &model.inputs)?, files_for("output", outputs, &model.outputs)?);
        if let Some((port, _)) = model.inputs.iter().zip(&inputs).find(|(_, path)| path.is_none()) {
            let (name, shape) = (&port.name, port.shape());
            return Err(format!("{file}: input {name:?}, of shape {shape}, needs an --input"));
        }
        require_no_overwrite(path, &inputs, &outputs)?;
        let given = |(path, port): (&PathBuf, &Port)| {
            let (file, name) = (path.display(), &port.name);
            let tensor = npy::read(path).map_err(|why| format!("{file}: {why}"))?;
            if port.dtype.is_none() && !tensor.is_integer {
                return Err(format!("{file}: it holds floats, and input {name:?} takes integers"));
            }
            Ok(InputSpec { sizes: tensor.sizes().to_vec(), values: Some(tensor) })
        };
        let given = inputs.iter().flatten().zip(&model.inputs).map(given).collect::<Result<Vec<_>, _>>()?;
        let graph = model.graph(&given, dtype).map_err(of_model)?;
        let dtype = graph.network_type().map_err(of_model)?;
        let program = graph.lower(ImageLayout::Vectorized, dtype).map_err(of_model)?;
        let inputs = given.into_iter().filter_map(|given| given.values).collect();
        Ok(Self { model, graph, program, inputs, outputs })
    }

    pub fn flop(&self) -> f64 {
        let of_product = |Product { m, n, k, count, .. }| {
            2.0 * [m, n, k, count].map(|size| size as f64).iter().product::<f64>()
        };
        self.program.products().flatten().map(|(_, product, _)| of_product(product)).sum()
    }

    /// Returns the outputs, and the number of launches.
    pub fn run(&self, device: DeviceId, tuning: &DeviceEntry) -> crate::Result<(Vec<Tensor>, usize)> {
        let (Self { graph, program, .. }, dtype) = (self, self.program.dtype);
        let queue = &Queue::of(&device.open()?);
        let plan = program.plan(&tuning.planner(queue.device.arch()?))?;
        let upload =
            |(id, values): (&usize, &Tensor)| queue.upload(&values.to_stored(graph.integer(*id), dtype));
        let allocate = |&id: &usize| queue.zeros(graph.bytes(id, dtype));
        let inputs = graph.inputs.iter().zip(&self.inputs).map(upload).collect::<crate::Result<Vec<_>>>()?;
        let outputs = graph.outputs.iter().map(allocate).collect::<crate::Result<Vec<_>>>()?;
        let executable =
            Executable::bind_network(&plan, queue, &program.allocate(queue, &inputs, &outputs)?.storages)?;
        // For one run, a graph would cost more than it saves.
        executable.run()?;
        let download =
            |(&id, buffer)| Ok(Tensor::of_bytes(graph.sizes(id), queue.download(buffer)?.into(), dtype));
        let results = graph.outputs.iter().zip(&outputs).map(download).collect::<crate::Result<_>>()?;
        Ok((results, executable.launches()))
    }

    /// Writes the outputs that have a file, and prints a line for each.
    pub fn write(&self, results: &[Tensor], print: fn(String)) -> Result<(), String> {
        for ((port, path), result) in self.model.outputs.iter().zip(&self.outputs).zip(results) {
            let Some(path) = path else { continue };
            let bytes = npy::to_bytes(result, port.dtype.unwrap_or_default());
            let written = match path.metadata() {
                // A device or a pipe, which must not be replaced.
                Ok(metadata) if !metadata.is_file() => fs::write(path, bytes),
                _ => replace(&fs::canonicalize(path).unwrap_or(path.clone()), &bytes),
            };
            written.map_err(|error| cannot_write(path, error))?;
            print(format!("Wrote {:?}, of shape {:?}, to {}", port.name, result.sizes(), path.display()));
        }
        Ok(())
    }
}

/// Assigns each `[NAME=]FILE` to a port. Files without a name go to the remaining ports, in order.
fn files_for(role: &str, arguments: &[PathBuf], ports: &[Port]) -> Result<Vec<Option<PathBuf>>, String> {
    let names = Vec::from_iter(ports.iter().map(|port| format!("{:?}", port.name))).join(", ");
    let (mut files, mut unnamed) = (vec![None; ports.len()], Vec::new());
    for argument in arguments {
        let after = |port: &Port| argument.to_str()?.strip_prefix(&port.name)?.strip_prefix('=');
        match ports.iter().enumerate().find_map(|(index, port)| Some((index, after(port)?))) {
            Some((index, _)) if files[index].is_some() => {
                return Err(format!("--{role} names {:?} twice", ports[index].name));
            }
            Some((index, file)) => files[index] = Some(file.into()),
            None => match argument.to_str().and_then(|text| text.split_once('=')) {
                Some((name, _)) if !name.contains('/') && !argument.exists() => {
                    return Err(format!(
                        "--{role}: no {role} is named {name:?}; there are {names}. For a file, start with ./"
                    ));
                }
                _ => unnamed.push(argument.clone()),
            },
        }
    }
    let mut unnamed = unnamed.into_iter();
    files.iter_mut().filter(|file| file.is_none()).for_each(|file| *file = unnamed.next());
    match unnamed.next() {
        Some(extra) => {
            Err(format!("--{role} {} is one too many; the model's {role}s are {names}", extra.display()))
        }
        None => Ok(files),
    }
}

/// Fails if an output would overwrite the model, an input or another output.
fn require_no_overwrite(
    model: &Path,
    inputs: &[Option<PathBuf>],
    outputs: &[Option<PathBuf>],
) -> Result<(), String> {
    let read = inputs.iter().flatten().map(PathBuf::as_path).chain([model]);
    let mut taken = Vec::from_iter(read.filter_map(|path| path.canonicalize().ok()));
    for path in outputs.iter().flatten() {
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let folder = folder.canonicalize().map_err(|error| cannot_write(path, error))?;
        let resolved = path.canonicalize().unwrap_or(folder.join(path.file_name().unwrap_or_default()));
        if taken.contains(&resolved) {
            return Err(cannot_write(path, "the command already reads or writes that file"));
        }
        // This protects other files, such as the model's external data.
        if path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0) && !npy::is_npy_file(path) {
            return Err(cannot_write(path, "it exists, and is not a .npy file"));
        }
        taken.push(resolved);
    }
    Ok(())
}
