//! `corral check`.

use std::path::PathBuf;

use corral_gpu::{
    Compiler, Diagnostics, Error, ErrorKind, Language, Param, ParamKind, Result, Signature, Source,
};
use serde_json::{Value, json};

#[derive(Debug, clap::Args)]
pub struct Check {
    /// The kernel source. Its directory is searched for headers.
    file: PathBuf,
    /// Another directory to search for headers.
    #[arg(short = 'I', value_name = "DIR")]
    include_dirs: Vec<PathBuf>,
    /// Define a macro; with no value, as 1.
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
    /// Compile only this kernel. A name with template arguments makes that instance.
    #[arg(long = "kernel", value_name = "NAME")]
    kernels: Vec<String>,
    /// cuda or hip. By default it follows from the file's extension and contents.
    #[arg(short = 'x', long)]
    language: Option<Language>,
    /// An option of nvcc's or hipcc's, such as -std=c++20 or --use_fast_math.
    #[arg(long = "option", value_name = "OPTION", allow_hyphen_values = true)]
    options: Vec<String>,
    /// What to compile for: mock, mock:gfx1100, gfx942 (needs hipRTC), sm_90 (needs NVRTC), ...
    #[arg(long, default_value = "mock")]
    arch: String,
    /// Print one JSON object.
    #[arg(long)]
    json: bool,
}

impl Check {
    pub fn run(&self) -> Result<String> {
        let source = self.load_source()?;
        let compiler = Compiler::for_architecture(&self.arch)?;
        let image = compiler.compile(source)?;
        let mut kernels = compiler.inspect(&image)?;
        let diagnostics = compiler.diagnostics(&image)?;
        if kernels.is_empty() {
            let warnings =
                diagnostics.warnings().iter().map(|warning| format!("\nwarning: {warning}"));
            let message = format!(
                "{} has no kernel for {}; a template needs a launch, an explicit instantiation or --kernel{}",
                self.file.display(),
                self.arch,
                warnings.collect::<String>()
            );
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        // Each compiler has an order of its own.
        kernels.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(if self.json {
            format!("{:#}", self.to_json(&kernels, &diagnostics))
        } else {
            self.to_text(&kernels, &diagnostics)
        })
    }

    fn load_source(&self) -> Result<Source> {
        let mut source = Source::from_file(&self.file)?;
        for directory in &self.include_dirs {
            source = source.with_include_dir(directory);
        }
        for define in &self.defines {
            let (name, value) = define.split_once('=').unwrap_or((define, "1"));
            source = source.with_define(name, value);
        }
        source = self.language.into_iter().fold(source, Source::with_language);
        source = self.options.iter().fold(source, Source::with_option);
        Ok(self.kernels.iter().fold(source, Source::with_kernel))
    }

    fn to_text(&self, kernels: &[Signature], diagnostics: &Diagnostics) -> String {
        let mut lines: Vec<_> = kernels.iter().map(format_kernel).collect();
        let count = match kernels.len() {
            1 => "1 kernel".to_owned(),
            count => format!("{count} kernels"),
        };
        let refused = match diagnostics.refused().len() {
            0 => String::new(),
            count => format!(", and {count} refused"),
        };
        lines.extend(
            diagnostics.refused().map(|(kernel, reason)| format!("{kernel} is refused: {reason}")),
        );
        lines.extend(diagnostics.warnings().iter().map(|warning| format!("warning: {warning}")));
        lines.push(format!("{}: {count} for {}{refused}", self.file.display(), self.arch));
        lines.join("\n")
    }

    fn to_json(&self, kernels: &[Signature], diagnostics: &Diagnostics) -> Value {
        let param = |p: &Param| json!({ "kind": get_kind_name(p), "size": p.size, "offset": p.offset, "const": p.is_const });
        let kernels = kernels.iter().map(|kernel| {
            let params: Value = kernel.params.iter().map(param).collect();
            json!({ "name": kernel.name, "source_name": kernel.source_name(), "params": params })
        });
        let refused = diagnostics
            .refused()
            .map(|(name, reason)| json!({ "source_name": name, "reason": reason }));
        json!({
            "version": crate::JSON_VERSION,
            "file": self.file.to_string_lossy(),
            "architecture": self.arch,
            "kernels": kernels.collect::<Value>(),
            "refused": refused.collect::<Value>(),
            "warnings": diagnostics.warnings(),
        })
    }
}

fn format_kernel(kernel: &Signature) -> String {
    let params = kernel.params.iter().map(|param| match param.kind {
        ParamKind::Pointer => "pointer".to_owned(),
        ParamKind::Integer | ParamKind::Float => {
            format!("{}-byte {}", param.size, get_kind_name(param))
        }
        _ => format!("{}-byte value", param.size),
    });
    let name = kernel.source_name();
    let params = params.collect::<Vec<_>>().join(", ");
    if name == kernel.name {
        format!("{name}({params})")
    } else {
        format!("{name}({params}) as {}", kernel.name)
    }
}

fn get_kind_name(param: &Param) -> &'static str {
    match param.kind {
        ParamKind::Pointer => "pointer",
        ParamKind::Integer => "integer",
        ParamKind::Float => "float",
        ParamKind::Value => "value",
        _ => "unknown",
    }
}
