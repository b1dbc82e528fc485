/* The documents of token files as computed rows: what hr_table_from_tokens makes. */
#ifndef HR_TOKENS_TOKEN_TABLE_H
#define HR_TOKENS_TOKEN_TABLE_H

#include "table/computed.h"
#include "tokens/tokens.h"

/* If hr_table_from_tokens has made these rows, its files; otherwise NULL. */
hr_tokens *hr_tokens_behind(const hr_computed *rows);

/* Where one of those rows is. Call it inside an hr_file_guard. */
hr_status hr_tokens_of_row(const hr_computed *rows, int64_t row, hr_range *range, hr_error *err);

#endif
