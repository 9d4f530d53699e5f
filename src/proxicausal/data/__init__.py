"""From a table or a file to `Rows`: reading, roles, checks, encoding and scaling."""

from ..io.names import listing
from ..io.tables import Data
from .absorbed import Net
from .block import Block
from .copies import without_copies
from .keywords import ROW_ORDER, Codes, TableKeywords
from .layout import Derived, Layout, Level, Variable, level_text
from .new_rows import new_blocks
from .patterns import columns_of
from .prepare import prepare
from .roles import Columns, Role, as_names
from .rows import Rows
from .sampling import Sampling, Sandwich
from .subsamples import Folds
from .summary import ProxySummaries, SampleSummary
from .variables import natural_order
