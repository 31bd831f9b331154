import * as v from 'valibot';
import { wholeNumber } from '../common/options.js';

const MIB = 2 ** 20;

/** What a stored reply may take besides its body. */
export const ROOM_FOR_HEADERS = 128 * 1024;

export const bodyLimitSchema: v.GenericSchema<number | undefined, number> = v.optional(wholeNumber(0, 32 * MIB), MIB);
