//! Generates a kernel's source: a template from opencl/tensor, after macros for its statements and operands.

use super::operand::{InnerStride, Role};
use super::spec::{KernelSpec, Template, mentions, words};
use super::types::Type;

/// An operand with its name. `number` is its index among all operands, and `slot` among the strided ones.
struct Named<'a> {
    name: &'a str,
    role: Role,
    number: usize,
    slot: usize,
}

impl Named<'_> {
    fn parameter(&self) -> String {
        let number = self.number;
        match self.role {
            Role::Element { .. } | Role::Buffer(_) => format!(" MEMORY({number})"),
            Role::Scalar => format!(", const T number{number}"),
            Role::Size => format!(", const index_t number{number}"),
            Role::Long => format!(", const long number{number}"),
            Role::Offset | Role::Absent => String::new(),
        }
    }

    fn variable(&self) -> &'static str {
        match self.role {
            Role::Element { ty, is_raw: true, .. } => ty.variable(),
            Role::Size | Role::Offset => "index_t",
            Role::Long => "long",
            _ => "T",
        }
    }

    fn expected_stride(&self) -> String {
        match self.role {
            Role::Element { stride: InnerStride::Zero, .. } => "0".into(),
            Role::Element { stride: InnerStride::One, .. } => "1".into(),
            _ => format!("STRIDE({})", self.slot),
        }
    }

    fn stride_check(&self) -> String {
        let check = || format!("STRIDE({}) == {} && ", self.slot, self.expected_stride());
        self.role.is_strided().then(check).unwrap_or_default()
    }

    fn offset(&self) -> String {
        format!("AT({}, {})", self.slot, self.expected_stride())
    }

    fn converted(&self, value: &str) -> String {
        if self.variable() == "T" { format!("TO_T({value})") } else { value.into() }
    }

    fn read(&self) -> String {
        let value = match self.role {
            Role::Element { ty, .. } => {
                self.converted(&format!("LOAD_{ty}({}, {})", self.number, self.offset()))
            }
            Role::Offset => self.offset(),
            Role::Absent => "0".into(),
            Role::Buffer(_) => return String::new(),
            Role::Scalar | Role::Size | Role::Long => format!("number{}", self.number),
        };
        format!("const {} {} = {value}; ", self.variable(), self.name)
    }

    fn write(&self, value: &str) -> String {
        let Role::Element { ty, .. } = self.role else { return String::new() };
        format!("STORE_{ty}({}, {}, {}); ", self.number, self.offset(), self.converted(value))
    }

    fn macros(&self) -> String {
        let Self { name, number, .. } = self;
        let presence = format!("#define has_{name} {}\n", u8::from(self.role != Role::Absent));
        let Role::Buffer(ty) = self.role else { return presence };
        format!(
            "{presence}#define {name}(at) LOAD_{ty}({number}, at)\n\
             #define set_{name}(at, value) STORE_{ty}({number}, at, value)\n"
        )
    }
}

fn each<'a>(operands: &[Named<'a>], text: impl Fn(&Named<'a>) -> String) -> String {
    operands.iter().map(text).collect()
}

/// Joins statements into one line for a macro. Text without a semicolon is assigned to `target`.
fn statements(text: &str, target: &str) -> String {
    let lines: Vec<_> = text.lines().filter_map(|line| line.split("//").next()).collect();
    if text.contains(';') { lines.join(" ") } else { format!("{target} = {}", lines.join(" ")) }
}

fn limits(ty: Type) -> (String, String) {
    match ty.range() {
        Some((min, max)) => (format!("({} - 1)", min + 1), max.to_string()),
        None => ("-INFINITY".into(), "INFINITY".into()),
    }
}

/// `threads` is the size of a work-group, or `None` on a CPU.
pub fn text(spec: &KernelSpec, threads: Option<usize>) -> String {
    let KernelSpec { map, ty, .. } = *spec;
    let names: Vec<_> = words(map.outputs).chain(words(map.inputs)).collect();
    assert_eq!(names.len(), spec.roles.len(), "the operands of `{}` are {names:?}", map.statements);
    let named = |(number, (&name, &role))| {
        let slot = spec.roles[..number].iter().filter(|role: &&Role| role.is_strided()).count();
        Named { name, role, number, slot }
    };
    let operands: Vec<_> = names.iter().zip(&spec.roles).enumerate().map(named).collect();
    let (outputs, inputs) = operands.split_at(words(map.outputs).count());

    let read = |text| {
        let is_used = |name| mentions(text, name) || mentions(map.functions, name);
        each(inputs, |input| if is_used(input.name) { input.read() } else { String::new() })
    };
    let declared = each(outputs, |output| match output.role {
        Role::Buffer(_) => String::new(),
        _ => format!("{} {} = 0; ", output.variable(), output.name),
    });
    let (read_all, body) = (read(map.statements) + &declared, statements(map.statements, names[0]));
    let faults = if spec.can_fail() { " MEMORY(_faults)" } else { "" };
    let (lowest, highest) = limits(ty);
    let flag = |is_set| u8::from(is_set).to_string();
    let fixed_size = |size| format!("__attribute__((reqd_work_group_size({size}, 1, 1)))");
    let mut macros = vec![
        ("T", ty.variable().into()),
        ("IS_REAL", flag(ty.is_real())),
        ("IS_DOUBLE", flag(ty == Type::F64)),
        ("IS_BOOL", flag(ty == Type::Bool)),
        ("LOWEST", format!("((T){lowest})")),
        ("HIGHEST", format!("((T){highest})")),
        ("index_t", spec.index.variable().into()),
        ("ON_CPU", flag(threads.is_none())),
        // Without this, a driver may use so many registers that a full work-group cannot launch.
        ("FIXED_GROUP_SIZE", threads.map(fixed_size).unwrap_or_default()),
        ("RANK", spec.rank.to_string()),
        ("STRIDED", spec.strided_count().to_string()),
        ("PARAMETERS", each(&operands, Named::parameter) + faults),
        ("STRIDES_ARE_EXPECTED", each(&operands, Named::stride_check) + "true"),
        ("WRITE", each(outputs, |output| output.write(output.name))),
    ];
    let fold_name;
    let template = match spec.template {
        Template::Map { items } => {
            let declare = |output: &Named| format!("{} held{}[ITEMS]; ", output.variable(), output.number);
            let held = |output: &Named| format!("held{}[item]", output.number);
            let hold = |output: &Named| match output.role {
                Role::Element { .. } => format!("{} = {}; ", held(output), output.name),
                _ => String::new(),
            };
            macros.extend([
                ("READ", read_all),
                ("STATEMENTS", body),
                ("ITEMS", items.to_string()),
                ("DECLARE_HELD", each(outputs, declare)),
                ("HOLD", each(outputs, hold)),
                ("WRITE_HELD", each(outputs, |output| output.write(&held(output)))),
            ]);
            include_str!("../../opencl/tensor/map.cl")
        }
        Template::Reduce { fold, element, lanes, is_inner } => {
            fold_name = format!("FOLD_{fold:?}");
            macros.extend([
                (fold_name.as_str(), String::new()),
                ("READ_FOR_ELEMENT", read(element)),
                ("ELEMENT", statements(element, "value")),
                ("READ_FOR_FINISH", read_all),
                ("FINISH", body),
                ("LANES", lanes.to_string()),
                ("IS_INNER", flag(is_inner)),
            ]);
            include_str!("../../opencl/tensor/reduce.cl")
        }
    };
    let macros: String = macros.iter().map(|(name, text)| format!("#define {name} {text}\n")).collect();
    let common = include_str!("../../opencl/tensor/common.cl");
    let functions = include_str!("../../opencl/tensor/functions.cl");
    [&macros, common, functions, map.functions, &each(&operands, Named::macros), template].concat()
}
