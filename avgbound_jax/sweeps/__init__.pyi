from .cache import use_compilation_cache as use_compilation_cache
from .running import sweep as sweep
from .summary import results_table as results_table
from .summary import summarize as summarize
