-- Each operation is guarded, so that one bad key fails alone.
local results = {}
for n, operation in ipairs(cjson.decode(ARGV[4])) do
  local ok, result = pcall(operations[operation[1]], KEYS[2 * n], KEYS[2 * n + 1], unpack(operation, 2))
  results[n] = ok and result or tostring(type(result) == 'table' and result.err or result)
end
if last_token then call('SET', KEYS[1], digits(last_token)) end
return results
