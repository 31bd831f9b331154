import { DIGEST_BYTES, recordDigest, SLOTS_PER_PAGE } from '../../record-digest.js';
import { timelyScript } from '../timely-scripts.js';
import type { Layout, Operation } from './layout.js';

const TABLES_ON_CLUSTER = 128;

// A table is a header ("buckets:salt") and that many small hashes. It grows and shrinks one bucket at a time (linear
// hashing), so an id is one look-up away at any volume. Each record carries its own expiry, in hundredths of a second.
const PACKED = timelyScript(`
local call, header, window, operations = redis.call, KEYS[1], tonumber(ARGV[2]), ARGV[3]
local FULL, SPARSE = 72, 8
local base, keep, tick = header .. ':', math.ceil(window * 1.25), now / 10
local expiry = struct.pack('>I5', math.ceil((now + window) / 10))

local buckets, salt = string.match(call('GET', header) or '', '(%d+):(%d+)')
-- The salt keeps anyone from choosing ids that all fall into one bucket.
buckets, salt = tonumber(buckets) or 1, tonumber(salt) or time[2] * 256 + now % 256 + 1
local function floorPower(n) return 2 ^ (select(2, math.frexp(n)) - 1) end
local half = floorPower(buckets)

local function bucketOf(field)
  local high, low = struct.unpack('>I3I4', field)
  local bucket = (high * salt + low) % 2147483647 % (2 * half)
  return bucket < buckets and bucket or bucket - half
end

local function expire(key, ms) call('PEXPIRE', key, string.format('%.0f', ms)) end

-- The header outlives every bucket.
local function resize(count)
  buckets, half = count, floorPower(count)
  call('SET', header, string.format('%d:%d', buckets, salt), 'KEEPTTL')
  if call('PTTL', header) < keep then expire(header, keep) end
end

-- Files the live records of one or two buckets anew, and gives the number that stay in the first.
local function refile(first, second, ttl)
  local kept, moved = {}, {}
  for _, bucket in ipairs({first, second}) do
    local key = base .. bucket
    local records = call('HGETALL', key)
    ttl = math.max(ttl, call('PTTL', key))
    call('UNLINK', key)
    for i = 1, #records, 2 do
      if struct.unpack('>I5', records[i + 1]) >= tick then
        local into = second and bucketOf(records[i]) == second and moved or kept
        local size = #into
        into[size + 1], into[size + 2] = records[i], records[i + 1]
      end
    end
  end
  for i, records in ipairs({kept, moved}) do
    if records[1] then
      local key = base .. (i == 1 and first or second)
      call('HSET', key, unpack(records))
      expire(key, ttl)
    end
  end
  return #kept / 2
end

local function split()
  local first = buckets - half
  resize(buckets + 1)
  refile(first, buckets - 1, 0)
end

local function merge()
  local last = buckets - 1
  local first = last - floorPower(last)
  if call('HLEN', base .. first) + call('HLEN', base .. last) > FULL / 2 then return end
  resize(last)
  refile(first, last, 0)
end

local function apply(field, code)
  local bucket, claiming = bucketOf(field), code < ${SLOTS_PER_PAGE}
  local key = base .. string.format('%d', bucket)
  local record = call('HGET', key, field)
  local live = record and struct.unpack('>I5', record) >= tick
  local at, mask = 6 + bit.rshift(code % ${SLOTS_PER_PAGE}, 3), 2 ^ (code % 8)
  local value = live and record or expiry
  local byte = string.byte(value, at) or 0
  if (bit.band(byte, mask) == 0) ~= claiming then return '0' end

  if #value < at - 1 then value = value .. string.rep('\\0', at - 1 - #value) end
  if live then
    value = string.sub(value, 1, at - 1) .. string.char(bit.bxor(byte, mask)) .. string.sub(value, at + 1)
    -- An expiry never comes closer, even if the window has been shortened.
    if claiming and struct.unpack('>I5', value) * 10 < now + window then value = expiry .. string.sub(value, 6) end
  else
    value = value .. string.char(mask)
  end
  call('HSET', key, field, value)

  -- A bucket in use comes due every quarter of a window, and drops its expired records then.
  if claiming and call('PTTL', key) < window then
    local size = refile(bucket, nil, keep)
    resize(buckets)
    if size < SPARSE and buckets > 1 then merge() end
  end
  if not record and call('HLEN', key) > FULL then split() end
  return '1'
end

local answers = {}
for i = 1, #operations / ${DIGEST_BYTES + 1} do
  local last = i * ${DIGEST_BYTES + 1}
  answers[i] = apply(string.sub(operations, last - ${DIGEST_BYTES}, last - 1), string.byte(operations, last))
end
return table.concat(answers)`);

/** Many ids to a small hash, so that they share the cost of a Redis key. */
export function packed(base: string, name: string, onCluster: boolean): Layout {
  const tables = onCluster ? TABLES_ON_CLUSTER : 1;
  // The name is part of the hash tag, so that different ledgers use different slots.
  const headers = Array.from({ length: tables }, (_, table) => `${base}{${name}:${table}}`);
  return {
    format: `1/packed/${tables}`,
    script: PACKED,
    locate(id, slot, release): Operation {
      const digest = recordDigest(id, slot);
      return { key: headers[digest.charCodeAt(DIGEST_BYTES - 1) % tables]!, digest, slot, release };
    },
    encode(operations) {
      let bytes = '';
      for (const { digest, slot, release } of operations) {
        bytes += digest + String.fromCharCode((slot % SLOTS_PER_PAGE) + (release ? SLOTS_PER_PAGE : 0));
      }
      // The second key never exists. Cluster answers TRYAGAIN to such a pair while their slot is being moved, so the
      // script never runs on a node that holds only some of the table.
      const header = operations[0]!.key;
      return { keys: [header, `${header}:whole`], args: [Buffer.from(bytes, 'latin1')] };
    },
    groupOf: ({ key }) => key,
  };
}
