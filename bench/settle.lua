
-- Appended to load.lua: each hold that was granted is settled by a later request.

local granted, hold = {}, request
settled = 0

function response(status, _, body)
  if status == 201 then
    granted[#granted + 1] = body:match('"hold_id":"(%w+)"')
  elseif status == 200 then
    settled = settled + 1
  end
end

function request()
  local id = table.remove(granted)
  if not id then return hold() end
  return "POST /holds/" .. id .. '/settle HTTP/1.1\r\nHost: bench\r\nX-Machine-Key: bench-machine-key\r\n' ..
    'Content-Length: 14\r\n\r\n{"quantity":7}'
end
