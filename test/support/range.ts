export const range = (count: number, from = 0) => Array.from({ length: count }, (_, at) => from + at);
