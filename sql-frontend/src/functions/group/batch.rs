//! Window functions for the batch engine. Their columns are numbered by their place among the call's arguments.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{
    PartitionEvaluator, Signature, TypeSignature, Volatility, WindowUDF, WindowUDFImpl,
};

use super::{Partition, SortKey, WindowCall};

fn any_arguments() -> Signature {
    Signature::one_of(
        vec![TypeSignature::Nullary, TypeSignature::VariadicAny],
        Volatility::Immutable,
    )
}

pub(crate) fn window_udwf(call: WindowCall, order: Vec<SortKey>, result: DataType) -> WindowUDF {
    BatchWindow { call, order, result, signature: any_arguments() }.into()
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BatchWindow {
    pub call: WindowCall,
    pub order: Vec<SortKey>,
    result: DataType,
    signature: Signature,
}

impl WindowUDFImpl for BatchWindow {
    fn name(&self) -> &str {
        "window"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(self.clone()))
    }

    fn field(&self, call: WindowUDFFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(call.name(), self.result.clone(), true)))
    }
}

impl BatchWindow {
    /// The results for whole partitions, which follow each other and have all the rows of `columns`.
    pub fn evaluate(&self, columns: &[ArrayRef], partitions: &[Range<usize>]) -> Result<ArrayRef> {
        if partitions.iter().all(Range::is_empty) {
            return Ok(arrow::array::new_empty_array(&self.result));
        }
        let whole = |rows: &Range<usize>| Partition { rows: rows.clone(), seed: None };
        let partitions = Vec::from_iter(partitions.iter().map(whole));
        let evaluated = self.call.evaluate(columns, &partitions, &self.order, false)?;
        let failure = evaluated.failures.into_iter().next();
        failure.map_or(Ok(evaluated.values), |(_, error)| Err(error.into()))
    }
}

impl PartitionEvaluator for BatchWindow {
    fn evaluate_all(&mut self, columns: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        Self::evaluate(self, columns, std::slice::from_ref(&(0..rows)))
    }
}
