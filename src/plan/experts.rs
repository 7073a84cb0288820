//! Mixture-of-experts launches, where only the device knows each expert's M or K.

use super::{Plan, Planner, Problems, Shape, fastest};
use crate::error::{Error, Result};
use crate::kernels::EXPERTS;
use crate::problem::{Bias, Gemm};

/// Routing is uneven. The plan expects each quarter of the experts to get these multiples of the mean row count.
const EXPECTED_SHARES: [f64; 4] = [2.2, 1.0, 0.55, 0.25];
const MAX_EXPERTS: usize = 1 << 16;

impl Planner {
    /// `layer` has the maximum total number of rows, and the B of one expert. Every expert gets the same tile and
    /// split, and the launch has enough blocks for any distribution of the rows.
    pub fn plan_experts(&self, layer: &Gemm, experts: usize) -> Result<Plan> {
        let plan = self.plan_ragged_m(layer, experts)?;
        self.require_passed([&EXPERTS]).map(|()| plan)
    }

    /// Like `plan_experts`, whichever kernel writes the experts' table.
    pub fn plan_ragged_m(&self, layer: &Gemm, experts: usize) -> Result<Plan> {
        let product = layer.product();
        for (is_wrong, why) in [
            (!(1..=MAX_EXPERTS).contains(&experts), format!("there must be 1 to {MAX_EXPERTS} experts")),
            (product.is_column_major, "experts divide the rows among them, so C must be row-major".into()),
            (product.count != 1, "`count` must be 1, since the number of experts is given separately".into()),
            (product.bias == Some(Bias::PerRow), "an expert's bias must be per column".into()),
        ] {
            if is_wrong {
                return Err(Error::Invalid(why));
            }
        }
        layer.expert_weights(experts)?;
        let whole = self.problems(&[*layer])?;
        let Some(&(_, shape)) = whole.list.first() else {
            return Ok(Plan { experts: Some(experts as u32), ..self.plan(&[*layer])? });
        };
        let expected = EXPECTED_SHARES.iter().enumerate().map(|(quarter, share)| {
            let m = ((share * f64::from(shape.m) / experts as f64).ceil() as u32).min(shape.m);
            (0, Shape { m, count: ((experts + 3 - quarter) / 4) as u32, ..shape })
        });
        let expected = Problems {
            group: whole.group.clone(),
            list: expected.filter(|(_, shape)| shape.count > 0).collect(),
            bytes: whole.bytes + ((experts - 1) * layer.k() * layer.n() * layer.dtype().bytes()) as f32,
            ..whole
        };

        let plans = self.tiler.for_experts(&whole, &expected).into_iter().filter_map(|mut plan| {
            let problem = &mut plan.problems[0];
            // Each expert can leave all but one row of a tile unused.
            let (rows, tile_rows) = (u64::from(shape.m), u64::from(problem.block.rows()));
            let down = ((rows + experts as u64 * (tile_rows - 1)) / tile_rows).min(rows);
            let blocks = down * u64::from(problem.blocks / problem.block.grid(&shape).0);
            problem.blocks = (blocks <= self.arch.max_blocks(plan.threads)).then_some(blocks as u32)?;
            Some(Plan { experts: Some(experts as u32), ..plan })
        });
        self.accept(&whole, fastest(plans))
    }

    /// Plans for experts that divide `layer`'s K, as in the gradient of their weights. Each has its own C, and all get
    /// the tile and split that suit an even share of K.
    #[cfg(any(feature = "harness", feature = "torch"))]
    pub fn plan_ragged_k(&self, layer: &Gemm, experts: usize) -> Result<Plan> {
        use crate::problem::Product;

        /// The plan assumes at least this K, so that it checks that a whole K-tile can be addressed.
        const MAX_K_TILE: usize = 64;

        if experts > MAX_EXPERTS {
            return Err(Error::Invalid(format!("there can be at most {MAX_EXPERTS} experts")));
        }
        let k = layer.k().div_ceil(experts.max(1)).max(MAX_K_TILE).min(layer.k());
        let leading = layer.stored().map(|stored| Some(stored.leading));
        let even =
            layer.with(Product { k, leading, ..*layer.product() }.count(experts).stride_a(0).stride_b(0))?;
        Ok(Plan { experts: Some(experts as u32), ..self.plan_tiled(&[even])? })
    }
}
