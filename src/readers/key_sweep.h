/* What the readers that learn of changed keys share: the first load, and the rows of those keys. */
#ifndef DELTA_LOAD_READERS_KEY_SWEEP_H
#define DELTA_LOAD_READERS_KEY_SWEEP_H

#include "readers/netting.h"
#include "readers/sweep.h"

extern void check_key_batches(const Load *load, const Source *source);
extern bool must_leave_out_changed(const Reading *reading);
extern void leave_out_keys(const Netting *netting, Sweep *sweep, const char *keys);
extern bool sweep_by_key(Reading *reading, Shard *shard, const Netting *netting, Sweep *sweep);
extern bool is_mid_sweep(const CapturePosition *position);
extern void sweep_all_rows(Reading *reading, Shard *shard, const Netting *netting, Sweep *sweep,
						   bool overtaken);
extern void scan_changed_rows(SourceScan *scan, const Netting *netting, const CapturePosition *position,
							  const char *keys);
extern bool nets_exactly(const Reading *reading, const CapturePosition *position, bool overtaken);

#endif
