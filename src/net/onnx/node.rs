//! Reads one node's inputs and attributes, for the operators' functions.

use super::proto;
use crate::error::{Error, Result};
use crate::net::graph::{Graph, Id, MAX_AXES, foldable, require, resolve_index};
use crate::problem::Tensor;

// The kinds of attribute, by their numbers in `onnx.proto`.
const FLOAT: i32 = 1;
const INT: i32 = 2;
const TEXT: i32 = 3;
const INTS: i32 = 7;
const TEXTS: i32 = 8;

pub struct Node<'a> {
    pub stored: &'a proto::Node,
    pub opset: i64,
    /// None for an optional input that is left out.
    pub inputs: Vec<Option<Id>>,
    pub graph: &'a mut Graph,
    /// An operator with several outputs puts those after the first here.
    pub extra_outputs: Vec<Id>,
}

/// Resolves each axis, and refuses duplicates.
pub fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let resolved = axes.iter().map(|&axis| resolve_index(axis, rank, "axis")).collect::<Result<Vec<_>>>()?;
    let are_distinct = (0..resolved.len()).all(|at| !resolved[..at].contains(&resolved[at]));
    require!(are_distinct, "{axes:?} has an axis twice");
    Ok(resolved)
}

pub fn required<T>(value: Option<T>, name: &str) -> Result<T> {
    value.ok_or_else(|| Error::Invalid(format!("its {name} is missing")))
}

impl Node<'_> {
    pub fn optional(&self, index: usize) -> Option<Id> {
        self.inputs.get(index).copied().flatten()
    }

    pub fn input(&self, index: usize) -> Result<Id> {
        required(self.optional(index), &format!("input {}", index + 1))
    }

    pub fn all_inputs(&self) -> Result<Vec<Id>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// The first input, and its sizes.
    pub fn first_input(&self) -> Result<(Id, Vec<usize>)> {
        self.input(0).map(|id| (id, self.graph.sizes(id).to_vec()))
    }

    pub fn constant(&self, index: usize) -> Result<Tensor> {
        self.graph.known(self.input(index)?).cloned().ok_or_else(|| {
            let why = "must be a constant, or follow from constants by element-wise arithmetic and changes of shape";
            Error::Unsupported(format!("its input {} {why}", index + 1))
        })
    }

    /// A constant that is small enough to expand. A few bytes of a model can describe billions of elements.
    pub fn small_constant(&self, index: usize) -> Result<Tensor> {
        self.constant(index).and_then(|tensor| foldable(tensor.sizes()).map(|_| tensor))
    }

    /// The values of an optional constant input.
    pub fn values(&self, index: usize) -> Result<Option<Vec<f64>>> {
        self.optional(index).map(|_| self.small_constant(index).map(|tensor| tensor.values())).transpose()
    }

    fn count(&self, index: usize) -> Option<usize> {
        self.optional(index).map(|id| self.graph.sizes(id).iter().product())
    }

    fn of_kind(&self, name: &str, kind: i32) -> Result<Option<&proto::Attribute>> {
        let attribute = self.stored.attribute(name);
        require!(attribute.is_none_or(|attribute| attribute.kind == kind), "its {name} is of the wrong type");
        Ok(attribute)
    }

    pub fn int(&self, name: &str) -> Result<Option<i64>> {
        Ok(self.of_kind(name, INT)?.map(|attribute| attribute.int))
    }

    /// The attribute `axis`, resolved against `rank`.
    pub fn axis(&self, default: i64, rank: usize) -> Result<usize> {
        resolve_index(self.int("axis")?.unwrap_or(default), rank, "axis")
    }

    pub fn groups(&self) -> Result<usize> {
        Ok(self.int("group")?.unwrap_or(1).max(0) as usize)
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.int(name)?.unwrap_or(0) != 0)
    }

    pub fn float(&self, name: &str) -> Result<Option<f32>> {
        Ok(self.of_kind(name, FLOAT)?.map(|attribute| attribute.float))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        Ok(self.of_kind(name, TEXT)?.map(|attribute| String::from_utf8_lossy(&attribute.text).into()))
    }

    pub fn texts(&self, name: &str) -> Result<Vec<String>> {
        let texts = self.of_kind(name, TEXTS)?.into_iter().flat_map(|attribute| &attribute.texts);
        Ok(texts.map(|text| String::from_utf8_lossy(text).into()).collect())
    }

    pub fn ints(&self, name: &str) -> Result<Option<Vec<i64>>> {
        Ok(self.of_kind(name, INTS)?.map(|attribute| attribute.ints.clone()))
    }

    /// A list that older opsets give as the attribute `name`, and newer ones as the input `index`.
    pub fn list(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        let in_attribute = self.stored.attribute(name).map(|attribute| attribute.ints.len());
        let count = self.count(index).max(in_attribute).unwrap_or(0);
        require!(count <= 2 * MAX_AXES, "its {name} has {count} numbers, which is more than any axes need");
        let given = self.values(index)?.map(|values| values.iter().map(|&value| value as i64).collect());
        Ok(self.ints(name)?.or(given))
    }

    pub fn required_list(&self, name: &str, index: usize) -> Result<Vec<i64>> {
        required(self.list(name, index)?, name)
    }

    /// Like `list`, for a single number.
    pub fn scalar(&self, name: &str, index: usize) -> Result<Option<f32>> {
        require!(self.count(index).is_none_or(|count| count == 1), "its {name} is not one number");
        Ok(self.float(name)?.or(self.values(index)?.map(|values| values[0] as f32)))
    }
}
