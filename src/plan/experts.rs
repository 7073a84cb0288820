//! Launches whose row counts, or depths, only the device knows.

use super::shape::Shape;

use super::{Plan, Planner, Problems, fastest};
use crate::error::{Error, Result};
use crate::problem::{Bias, Gemm, Product};

/// Routers are uneven. These are the shares of the mean that a plan expects a quarter of the experts each to get.
const EXPECTED_SHARES: [f64; 4] = [2.2, 1.0, 0.55, 0.25];
const MOST_EXPERTS: usize = 1 << 16;
/// Planning for less of k would not show whether a whole K-tile can be addressed.
const DEEPEST_K_TILE: usize = 64;

impl Planner {
    /// `layer` has all the rows that there is room for, and the B of one expert. Every expert gets the same tile and
    /// split, and the launch has blocks enough however the rows fall.
    pub fn plan_experts(&self, layer: &Gemm, experts: usize) -> Result<Plan> {
        let product = layer.product();
        for (is_wrong, why) in [
            (!(1..=MOST_EXPERTS).contains(&experts), format!("there must be 1 to {MOST_EXPERTS} experts")),
            (product.is_column_major, "experts share out rows, so C must be row-major".into()),
            (product.count != 1, "the number of experts takes the place of `count`".into()),
            (product.bias == Some(Bias::PerRow), "an expert's bias has a value for each column".into()),
        ] {
            if is_wrong {
                return Err(Error::Invalid(why));
            }
        }
        layer.weights_of(experts)?;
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
            let run = &mut plan.runs[0];
            // Each expert can leave all but one row of a tile unused.
            let (rows, tile_rows) = (u64::from(shape.m), u64::from(run.block.rows()));
            let down = ((rows + experts as u64 * (tile_rows - 1)) / tile_rows).min(rows);
            let blocks = down * u64::from(run.blocks / run.block.grid(&shape).0);
            run.blocks = (blocks <= self.arch.most_blocks(plan.threads)).then_some(blocks as u32)?;
            Some(Plan { experts: Some(experts as u32), ..plan })
        });
        fastest(plans).ok_or_else(|| self.too_large())
    }

    /// For experts that share out `layer`'s k, as in the gradient of their weights. Each has a C of its own, and the
    /// tile and the number of parts that suit an even share.
    pub fn plan_ragged_k(&self, layer: &Gemm, experts: usize) -> Result<Plan> {
        if experts > MOST_EXPERTS {
            return Err(Error::Invalid(format!("there can be at most {MOST_EXPERTS} experts")));
        }
        let k = layer.k().div_ceil(experts.max(1)).max(DEEPEST_K_TILE).min(layer.k());
        let leading = layer.stored().map(|stored| Some(stored.leading));
        let even =
            layer.with(Product { k, leading, ..*layer.product() }.count(experts).stride_a(0).stride_b(0))?;
        Ok(Plan { experts: Some(experts as u32), ..self.plan_tiled(&[even])? })
    }
}
